FROM registry.ok.test/onbuild
RUN cat /triggered >/seen
ONBUILD RUN echo for the next

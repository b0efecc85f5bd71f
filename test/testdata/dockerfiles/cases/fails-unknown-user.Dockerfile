# fails: nobody-here
FROM registry.ok.test/base
USER nobody-here
RUN true

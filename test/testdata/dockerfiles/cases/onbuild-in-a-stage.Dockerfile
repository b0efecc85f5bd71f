FROM registry.ok.test/base AS tools
RUN echo tool >/tool
FROM registry.ok.test/base AS parent
ONBUILD ARG WORD=word
ONBUILD COPY --from=tools /tool /tool
ONBUILD RUN --mount=source=one.txt,target=/one echo $WORD | cat - /one >>/triggered
FROM parent AS child
FROM child

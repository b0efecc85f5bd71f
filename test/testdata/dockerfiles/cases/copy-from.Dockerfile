FROM registry.ok.test/base AS first
RUN mkdir -p /out/deep; echo a >/out/a; ln /out/a /out/deep/hard; ln -s /etc/passwd /out/link; mkfifo /out/fifo; chown -R app:staff /out; chmod 4750 /out/a
FROM registry.ok.test/base
RUN echo second >/second
FROM scratch
COPY --from=first /out /kept
COPY --from=first --chown=0:0 /out /given
COPY --from=FIRST out/link /followed
COPY --from=1 /second /
COPY --from=registry.ok.test/configured /etc/group /from-image/
COPY --from=first /bin/l[ns] /wildcard/

FROM registry.ok.test/base AS first
RUN mkdir /real; ln -s real /to-dir; mkdir -m 700 /closed; echo stays >/closed/stays; chown app /closed
FROM first
COPY --link one.txt /to-dir/
COPY --link --chown=1234:99 src /closed/src
COPY --link --chmod=600 two.txt /new/
COPY --link --from=first /closed /again
ADD --link archives/src.tar.gz /unpacked
RUN ls /closed >/listing

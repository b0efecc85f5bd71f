FROM registry.ok.test/base
COPY modes /kept
COPY modes/closed /from-closed
COPY --chmod=640 src /octal/tree
COPY --chmod=4755 run.sh /octal/setuid
COPY --chmod=u=rwX,go=rX modes /symbolic
COPY --chmod=+x one.txt /executable
ARG MODE=600
COPY --chmod=$MODE one.txt /from-argument

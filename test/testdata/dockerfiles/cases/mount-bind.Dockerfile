FROM registry.ok.test/base AS first
RUN mkdir -p /out/deep; echo a >/out/deep/a; chown app /out/deep/a
FROM registry.ok.test/base
WORKDIR /work
RUN --mount=type=bind,target=/context ls -A /context >all; touch /context/new 2>/dev/null || echo read-only >>all
RUN --mount=type=bind,source=run.sh,target=/new/dir/run.sh /new/dir/run.sh file >file
RUN --mount=source=src,target=relative stat -c '%n %u %a' relative/* >owners
RUN --mount=source=src,target=/src,rw rm /src/main.go && touch /src/new && ls /src >written
RUN --mount=source=src,target=/src ls /src >unchanged
RUN --mount=from=first,source=/out,target=/out cp -a /out/deep copied
RUN --mount=from=registry.ok.test/configured,source=/etc,target=/tmp ls /tmp/group >image
RUN --mount=target=. ./run.sh here >/here
RUN --mount=source=links/to-dir,target=/followed ls /followed >followed

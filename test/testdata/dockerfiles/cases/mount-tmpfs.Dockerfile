FROM registry.ok.test/base
RUN --mount=type=tmpfs,target=/scratch/space touch /scratch/space/gone /scratch/kept; stat -fc %T /scratch/space >/kind
RUN --mount=type=tmpfs,target=/small,size=1m dd if=/dev/zero of=/small/file bs=1M count=2 2>/dev/null || echo full >/full
RUN --mount=type=tmpfs,target=/tmp --mount=source=one.txt,target=/tmp/nested/one.txt cp /tmp/nested/one.txt /nested

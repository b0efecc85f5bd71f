FROM scratch
COPY --from=registry.ok.test/base /bin/busybox /busybox
RUN ["/busybox", "sh", "-c", "echo $PATH $HOME >/result"]

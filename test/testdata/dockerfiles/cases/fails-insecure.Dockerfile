# fails: insecure
FROM registry.ok.test/base
RUN --security=insecure true

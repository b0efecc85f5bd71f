# fails: main.go
FROM registry.ok.test/base
RUN mkdir -p /tree/main.go
COPY src /tree

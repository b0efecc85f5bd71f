# fails: .hidden
FROM registry.ok.test/base
COPY .hidden /

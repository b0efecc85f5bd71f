# fails: links/dangling
FROM registry.ok.test/base
COPY links/dangling /

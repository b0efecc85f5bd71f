# fails: missing.txt
FROM registry.ok.test/base
COPY missing.txt /

# fails: code 7
FROM registry.ok.test/base
RUN exit 7

# fails: missing-program
FROM registry.ok.test/base
RUN ["missing-program"]

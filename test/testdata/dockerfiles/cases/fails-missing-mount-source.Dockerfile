# fails: missing.txt
FROM registry.ok.test/base
RUN --mount=source=missing.txt,target=/file true

FROM registry.ok.test/base
COPY --parents services/*/package.json /all/
COPY --parents src/./lib/deep/data.json one.txt /pivot/
COPY --parents --chown=app src/**/*_test.go /tests/
COPY --parents logs/old /dir/

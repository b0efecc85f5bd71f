# context: replaced=docker-image://registry.ok.test/base
# context: repository=https://ok.test/git/app.git#old
FROM replaced
COPY --from=repository /docs /docs

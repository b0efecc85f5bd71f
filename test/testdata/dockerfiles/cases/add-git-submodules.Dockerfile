FROM registry.ok.test/base AS fetched
ADD https://ok.test/git/app.git /app
# This file names a directory of the builder's own.
RUN rm /app/lib/.git
FROM scratch
COPY --from=fetched /app /app

FROM registry.ok.test/base AS fetched
ADD --keep-git-dir=true https://ok.test/git/app.git#v1 /app
RUN mkdir /out; cd /app/.git; cp HEAD shallow refs/tags/v1 /out; grep url config >/out/url; ls -A .. >/out/files
FROM scratch
COPY --from=fetched /out /

FROM registry.ok.test/base AS seed
RUN mkdir /seed; echo seeded >/seed/file
FROM registry.ok.test/base
RUN --mount=type=cache,target=/root/.cache/tool echo first >/root/.cache/tool/file
RUN --mount=type=cache,target=/root/.cache/tool cp /root/.cache/tool/file /by-target
RUN --mount=type=cache,id=named,target=/a,sharing=locked echo named >/a/file; touch /a/gone
RUN --mount=type=cache,id=named,target=/b,sharing=locked cp /b/file /by-id; rm /b/gone
RUN --mount=type=cache,id=named,target=/b,ro ls /b >/read-only; touch /b/new 2>/dev/null || echo refused >>/read-only
RUN --mount=type=cache,target=/private,sharing=private stat -c '%u:%g %a' /private >/default-owner
RUN --mount=type=cache,id=seeded,from=seed,source=/seed,target=/c cp /c/file /seeded
RUN --mount=type=cache,target=/etc ls -A /etc >/hidden; touch /etc/in-cache
USER app
RUN --mount=type=cache,target=/owned,uid=1234,gid=99,mode=0700 touch /owned/file && stat -c '%u:%g %a' /owned >/tmp/owner

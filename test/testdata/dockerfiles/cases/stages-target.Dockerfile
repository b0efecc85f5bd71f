# target: wanted
FROM nowhere.test/unused AS unused
RUN --mount=type=secret,id=absent,required false
FROM registry.ok.test/base AS left
RUN echo left >/left
FROM registry.ok.test/base AS right
RUN echo right >/right
FROM left AS wanted
COPY --from=right /right /
FROM wanted
RUN false

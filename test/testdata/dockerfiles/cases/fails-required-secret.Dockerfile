# fails: absent
FROM registry.ok.test/base
RUN --mount=type=secret,id=absent,required true

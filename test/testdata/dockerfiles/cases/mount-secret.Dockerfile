# secret: token=s3cret
FROM registry.ok.test/base
RUN --mount=type=secret,id=token (sha256sum </run/secrets/token; stat -c '%u:%g %a' /run/secrets/token) >/default
RUN --mount=type=secret,id=token,target=/root/.netrc,uid=1234,gid=99,mode=0440 stat -c '%u:%g %a %s' /root/.netrc >/placed
RUN --mount=type=secret,target=/token,required wc -c </token >/by-target
RUN --mount=type=secret,id=token,env=TOKEN echo ${#TOKEN} >/variable; test ! -e /run/secrets/token
RUN --mount=type=secret,id=absent --mount=type=ssh test ! -e /run/secrets/absent
RUN echo "[$TOKEN]" >/afterwards

FROM registry.ok.test/base
ARG PORT=8080
LABEL one=1 "two words"="a \"quoted\" value" port=$PORT
LABEL one=replaced
MAINTAINER somebody
EXPOSE 80 53/udp $PORT/tcp 7000-7002
VOLUME /data
VOLUME ["/cache", "/with space"]
STOPSIGNAL SIGQUIT
HEALTHCHECK --interval=5s --timeout=3s --start-period=1m --start-interval=2s --retries=4 CMD test -e /ready
ENTRYPOINT ["/bin/echo", "$PORT"]
CMD ["a", "b"]
USER app:staff
WORKDIR /srv

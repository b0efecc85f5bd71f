FROM registry.ok.test/base
WORKDIR /a
WORKDIR b/../c
ENV NEXT=d
WORKDIR $NEXT
RUN pwd >pwd
USER app
WORKDIR /tmp/made/by/app
WORKDIR /etc
USER 4321:4322
WORKDIR /numbered

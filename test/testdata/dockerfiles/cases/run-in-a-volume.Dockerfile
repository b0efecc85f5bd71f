FROM registry.ok.test/base
VOLUME /data
RUN mkdir -p /data; echo kept >/data/file
WORKDIR /gone
RUN rmdir /gone
RUN pwd >/made-again
ENV PATH=/opt/bin
COPY run.sh /opt/bin/
RUN ["run.sh"]

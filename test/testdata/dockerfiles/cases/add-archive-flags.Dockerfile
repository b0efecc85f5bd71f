FROM registry.ok.test/base
RUN mkdir -p /merged/src; echo stays >/merged/src/stays; echo old >/merged/src/main.go
ADD archives/src.tar.gz /merged
ADD --chown=app:staff archives/src.tar.gz /owned
ADD --chmod=600 archives/dot.tar /mode
ADD --unpack=false archives/src.tar.gz /packed/
ADD archives/*.bz2 one.txt /wildcard/
ADD archives /directory

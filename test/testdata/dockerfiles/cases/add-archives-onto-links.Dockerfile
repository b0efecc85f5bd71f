FROM registry.ok.test/base
RUN mkdir -p /usr/lib; ln -s usr/lib /lib; mkdir /other; ln -s /other /target
ADD archives/through-link.tar /
ADD archives/src.tar.gz /target
ADD archives/absolute.tar /below

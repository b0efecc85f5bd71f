FROM registry.ok.test/base
RUN mkdir /other; echo 'late:x:2000:2000::/home/late:/bin/sh' >>/etc/passwd; chmod 750 /etc /tmp; chown app /root
RUN rm -r /tmp /srv; ln -s other /tmp; chmod 755 /etc
USER late
RUN test "$HOME" = /home/late
COPY --chown=late one.txt /

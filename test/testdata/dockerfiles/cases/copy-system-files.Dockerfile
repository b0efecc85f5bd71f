FROM registry.ok.test/base
COPY one.txt /etc/hosts
COPY two.txt /etc/resolv.conf
COPY one.txt /etc/hostname
COPY one.txt /run/kept
COPY one.txt /tmp/kept
RUN cat /run/kept /tmp/kept >/seen; grep -c localhost /etc/hosts >/hosts-in-run; wget -qO /resolved http://ok.test/

FROM registry.ok.test/base
RUN mkdir -p /tree/lib; echo old >/tree/main.go; ln /tree/main.go /tree/other-name; echo stays >/tree/lib/stays; chown -R app:staff /tree; chmod 700 /tree /tree/lib
COPY src /tree

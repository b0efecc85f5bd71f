FROM registry.ok.test/base
RUN --security=insecure mount -t tmpfs none /srv && touch /srv/gone /mounted
RUN --network=host wget -qO /fetched http://ok.test/

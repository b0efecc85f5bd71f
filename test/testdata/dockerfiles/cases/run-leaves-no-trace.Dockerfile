FROM registry.ok.test/base
RUN touch /dev/shm/gone; cat /etc/hosts /etc/resolv.conf /proc/self/status >/dev/null
RUN sleep 1000 & echo started >/tmp/kept
RUN mkdir -p /run/app /var/tmp; touch /run/app/kept /var/tmp/kept; cat >/stdin

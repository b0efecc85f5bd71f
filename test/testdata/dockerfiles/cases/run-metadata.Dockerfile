FROM registry.ok.test/base
COPY src /src
RUN chmod 600 /src/main.go; chown 70000:70001 /src/lib; touch -d @1500000000 /src/main_test.go; chmod 4711 /src/lib/util.go
RUN mkdir /kinds; cd /kinds; mkfifo fifo; mknod null c 1 3; ln -s nowhere link; chown -h app link; echo a >a; ln a b; truncate -s 3M sparse; touch "$(printf 'new\nline')"
RUN ln /src/.env /src/second-name
RUN mkdir -m 2775 /shared; chgrp staff /shared; touch /shared/file; mkdir /shared/dir

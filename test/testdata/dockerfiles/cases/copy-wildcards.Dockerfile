FROM registry.ok.test/base
COPY *.txt /text/
COPY tw?.txt /single
COPY odd[[]1].txt /escaped/
COPY services/*/package.json /last-wins/
COPY services/* /merged/
COPY missing* one.txt /optional/
COPY missing* /nothing/
COPY .env* /dot/

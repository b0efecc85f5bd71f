FROM registry.ok.test/base
USER app
RUN (id; echo $HOME) >/tmp/name
USER app:extra
RUN (id; echo $HOME) >/tmp/name-and-group
USER 1234
RUN (id; echo $HOME) >/tmp/known-number
USER 4321
RUN (id; echo $HOME) >/tmp/unknown-number
USER 4321:4322
RUN (id; echo $HOME) >/tmp/numbers
USER root
RUN (id -u; id -g; echo $HOME; umask; pwd) >/tmp/root

FROM registry.ok.test/base
RUN hostname >/hostname; ls /proc/self/fd >/descriptors; test -t 0 || echo no terminal >/terminal; id >/id

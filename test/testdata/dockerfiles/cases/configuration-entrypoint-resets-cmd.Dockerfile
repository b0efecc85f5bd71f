FROM registry.ok.test/configured
HEALTHCHECK NONE
ENTRYPOINT echo shell form

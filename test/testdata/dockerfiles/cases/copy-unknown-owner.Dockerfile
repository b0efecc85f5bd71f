FROM registry.ok.test/base
COPY --chown=nobody-here one.txt /unknown-user
COPY --chown=app:nobody-here one.txt /unknown-group

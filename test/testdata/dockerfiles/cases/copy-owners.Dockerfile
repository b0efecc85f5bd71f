FROM registry.ok.test/base
COPY --chown=app one.txt /owners/user
COPY --chown=app:extra one.txt /owners/both
COPY --chown=4321 one.txt /owners/number
COPY --chown=4321:staff src /made/for/it/
COPY --chown=70000:70001 links /owners/links
COPY --chown=app modes /owners/modes
COPY --chown=app logs /etc/
USER app
COPY one.txt /owners/still-root

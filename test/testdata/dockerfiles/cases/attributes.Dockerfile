FROM registry.ok.test/base AS first
COPY attributes /copied
ADD archives/attributes.tar /added
RUN cp /bin/busybox /by-run; setxattr /by-run security.capability; setxattr /by-run user.note
RUN touch /marked
RUN setxattr /marked user.later
FROM first
COPY --from=first /by-run /from-stage
COPY --from=first --chown=app /by-run /with-owner
RUN chmod 700 /copied/capable; echo more >>/copied/noted; mv /added/attributes/capable /moved

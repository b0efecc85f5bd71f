# arg: GIVEN=from the caller
# arg: UNDECLARED=unseen
ARG GLOBAL=global
ARG DERIVED=${GLOBAL}-derived
FROM registry.ok.test/base
ENV V=base
ARG V=mine
RUN echo "$V" >/arg-after-env
ARG W=argument
ENV W=environment
RUN echo "$W|$GLOBAL|$UNDECLARED" >/env-after-arg
ARG GLOBAL DERIVED GIVEN=default EMPTY= UNSET
RUN variables >/env

# arg: TAG=latest
ARG TAG=missing
ARG STAGE=first
FROM registry.ok.test/base:${TAG} AS first
ARG INHERITED=yes
ENV KEPT=$INHERITED
FROM ${STAGE} AS second
RUN echo "$INHERITED|$KEPT|$STAGE" >/second
FROM registry.ok.test/base
COPY --from=second /second /
RUN echo "$INHERITED|$KEPT" >/third

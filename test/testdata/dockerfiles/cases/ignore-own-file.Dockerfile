FROM registry.ok.test/base
COPY . /context
RUN --mount=target=/mounted find /mounted | sort >/listing

package cli

import (
	"slices"
	"testing"
)

func TestLoginsAreOnlyForImagesThatAreNamed(t *testing.T) {
	got := imagesIn(`ARG VERSION=3
ARG BASE="a.test/base"
ARG OTHER=unused
FROM --platform=linux/amd64 ${BASE}:$VERSION AS Build
FROM $OTHER
FROM scratch
COPY --from=build /a /a
COPY --from=0 /a /a
COPY --from=c.test/tool /a /a
RUN --mount=from=d.test/tool,target=/d true
FROM template:base`, map[string]string{"OTHER": "b.test/given"})
	if want := []string{"a.test/base:3", "b.test/given", "c.test/tool", "d.test/tool"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyInstructionsNameImages(t *testing.T) {
	got := imagesIn(`ARG REGISTRY=a.test
ARG BASE=$REGISTRY/base
# COPY --from=comment.test/tool /a /a
FROM \
	$BASE
RUN echo --from=argument.test/tool
RUN <<EOF
FROM document.test/base
EOF`, nil)
	if want := []string{"a.test/base"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

#!/bin/sh
# Builds buildkitd and buildctl into a directory, from the version of BuildKit that go.mod pins.
# Debian's Docker has an older one, which lacks a part of the stable syntax.
set -eu
mkdir -p "$1"
out=$(realpath "$1")
go mod download github.com/moby/buildkit
source=$(go list -m -f '{{.Dir}}' github.com/moby/buildkit)
fsutil=$(go list -m -f '{{with .Replace}}{{.Version}}{{else}}{{.Version}}{{end}}' github.com/tonistiigi/fsutil)
install -m 644 "$source/go.mod" "$source/go.sum" "$out"
go mod edit -replace "github.com/tonistiigi/fsutil=github.com/tonistiigi/fsutil@$fsutil" "$out/go.mod"
go build -C "$source" -modfile "$out/go.mod" -mod=mod -trimpath -ldflags=-s -o "$out" ./cmd/buildkitd ./cmd/buildctl

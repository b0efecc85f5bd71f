#!/usr/bin/env bash
# Builds a runtime into DIR: the sentry, the launcher, the agent's image, a microVM's vmm and init, and their id.
# patch.sh must have made the tree that go.mod names.
set -euo pipefail
out=$(realpath -m "${1:?usage: build.sh DIR}")
cd "$(dirname "$0")"
work=../.build/runtime
mkdir -p "$out" "$work/agent"
export GOFLAGS="${GOFLAGS:-} -buildvcs=false" # Otherwise each commit would make another runtime.

# go build leaves a program alone if it is up to date, so this is quick when nothing has changed.
go build -trimpath -o "$work/precompile" ./precompile
if [ ! sentry/seccomp.json -nt "$work/precompile" ]; then
  emulator=()
  [ "$(go env GOARCH)" = "$(go env GOHOSTARCH)" ] || emulator=("qemu-$(go env GOARCH | sed 's/arm64/aarch64/; s/amd64/x86_64/')")
  "${emulator[@]}" "$work/precompile" >"$work/seccomp.json"
  mv "$work/seccomp.json" sentry/seccomp.json
fi

# A saved state loads only in a sentry of the same version. The build id covers
# the pin, the patches, our own source and the toolchain.
version=$(go list -trimpath -export -f '{{.BuildID}}' ./sentry | sha256sum | cut -c1-16)
go build -trimpath -ldflags="-s -X main.version=$version" -o "$out/sentry" ./sentry
for program in launcher vmm init; do
  go build -C .. -trimpath -ldflags=-s -o "$out/$program" "./cmd/ramet-$program"
done
# The server brings the executor to each step of a build, so it is no part of the runtime's id.
go build -C .. -trimpath -ldflags=-s -o internal/image/build/steps/program/ramet-executor ./cmd/ramet-executor
../internal/guest/reseed/build.sh
go build -C .. -trimpath -ldflags=-s -o .build/runtime/agent/ramet-guest ./cmd/ramet-guest

# With fixed times, modes and owners, the same agent gives the same image.
chmod 755 "$work/agent" "$work/agent/ramet-guest"
mkfs.erofs --quiet -x-1 -Enoinline_data -T0 --all-root -U00000000-0000-0000-0000-000000000000 "$out/agent.erofs" "$work/agent"
(cd "$out" && sha256sum sentry launcher agent.erofs vmm init | sha256sum | cut -c1-16 >id)

#!/usr/bin/env bash
# Compiles hooks/reseed.so for Go's target, so that the agent can embed it.
set -euo pipefail
cd "$(dirname "$0")/hooks"
need=../../../../scripts/need.sh

architecture=$(go env GOARCH)
if [ "$architecture" = "$(go env GOHOSTARCH)" ]; then
  compiler=gcc
  $need gcc=gcc /usr/include/dlfcn.h=libc6-dev
else
  machine=$(sed 's/arm64/aarch64/; s/amd64/x86_64/' <<<"$architecture")
  compiler=$machine-linux-gnu-gcc
  $need "$compiler=gcc-${machine/_/-}-linux-gnu" "/usr/$machine-linux-gnu/include/dlfcn.h=libc6-dev-$architecture-cross"
fi

# It may use nothing that only glibc has, or only a new one.
$compiler -shared -fPIC -nostdlib -Os -s -Wall -Werror -fvisibility=hidden -fno-stack-protector -U_FORTIFY_SOURCE \
  -Wl,--build-id=none,--hash-style=both,-z,noexecstack,-z,noseparate-code -o reseed.so reseed.c

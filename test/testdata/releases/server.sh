#!/usr/bin/env bash
# Builds a release's whole program from the commit that recorded it, as .build/releases/VERSION/bin/ramet.
# Argument: the release's folder.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../../..")
source=$root/.build/releases/$(basename "$1")
[ ! -f "$source/bin/ramet" ] || exit 0
commit=$(git -C "$root" log -1 --format=%H -- "$(realpath "$1")/runtime.txt")
mkdir -p "$source"
git -C "$root" archive "${commit:?the release is in no commit; fetch the whole history}" | tar -x -C "$source"
make --silent -C "$source" build

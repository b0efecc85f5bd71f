#!/usr/bin/env bash
# Gives a release's data directory its runtime. If that is not today's, it is built from the commit that recorded the release.
# Arguments: the release's folder, and the data directory. With the first alone, it only builds.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../../..")
id=$(<"$1/runtime.txt")
built=$root/internal/backend/runtime
if [ "$(<"$built/id")" != "$id" ]; then
  source=$root/.build/releases/$id
  built=$source/internal/backend/runtime
  if [ ! -f "$built/id" ]; then
    commit=$(git -C "$root" log -1 --format=%H -- "$1/runtime.txt")
    mkdir -p "$source"
    git -C "$root" archive "${commit:?the release is in no commit; fetch the whole history}" | tar -x -C "$source"
    make --silent -C "$source" runtime
  fi
fi
[ $# -gt 1 ] || exit 0
install -D -t "$2/runtimes/$id" "$built/launcher" "$built/agent.erofs"
install -D -t "$2/runtimes/$id/jail" "$built/sentry"

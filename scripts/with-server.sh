#!/usr/bin/env bash
# Runs a command, as root, against a server of its own that leaves nothing behind.
# SERVER_PROGRAM names another build to serve, such as a release to compare with.
set -euo pipefail
PATH=$(realpath "$(dirname "$0")/../bin"):$PATH
data=$(mktemp -d /var/tmp/ramet.XXXXXX) # Not /tmp, which may be in memory.
RAMET_API_KEY=e2b_$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n')
export RAMET_API_KEY

# setsid keeps Ctrl-C from the server, which must still delete the sandboxes.
: >"$data/log"
setsid "${SERVER_PROGRAM:-ramet}" serve --data "$data" --listen 127.0.0.1:0 --region local 2>>"$data/log" &
server=$!
finish() {
  [ -z "${RAMET_URL:-}" ] || ramet rm --all || true
  kill "$server" 2>/dev/null || true
  wait "$server" || true
  rm -rf "$data"
}
unset RAMET_URL
trap finish EXIT

shown=0
until [ "${line:-}" = ready ]; do
  alive=yes
  kill -0 "$server" 2>/dev/null || alive=
  while IFS= read -r line; do
    shown=$((shown + 1))
    line=${line#* INFO }
    echo "server: $line" >&2
    [[ $line != "listening on "* ]] || export RAMET_URL=${line#listening on }
  done < <(tail -n "+$((shown + 1))" "$data/log")
  [ -n "$alive" ] || exit 1
  ! grep -q ' INFO ready$' "$data/log" || line=ready
  [ -n "${RAMET_URL:-}" ] || line=
  sleep 0.1
done
"$@"

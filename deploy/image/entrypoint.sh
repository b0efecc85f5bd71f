#!/bin/bash
# A container's first process. It gives the server the container's own cgroup, and starts it again after a crash, since the sandboxes end with this.
set -euo pipefail
[ "${1:-}" = serve ] || exec ramet "$@"

if [ "$(</proc/self/cgroup)" = 0::/ ]; then
  mount -o remount,bind,rw /sys/fs/cgroup
  mkdir -p /sys/fs/cgroup/server
  echo $$ >/sys/fs/cgroup/server/cgroup.procs
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || echo max)
  [ "$limit" = max ] || export RAMET_MEMORY_MIB=${RAMET_MEMORY_MIB:-$((limit * 85 / 100 >> 20))}
fi

stopping=
trap 'stopping=yes; kill "$server"' TERM INT
while :; do
  ramet "$@" &
  server=$!
  status=0
  while kill -0 "$server" 2>/dev/null; do wait "$server" && status=0 || status=$?; done
  # A server that cannot start says why, and 1. With no sandbox to keep alive, that is for the container's runtime to handle.
  if [ -n "$stopping" ] || { [ "$status" = 1 ] && ! compgen -G '/sys/fs/cgroup/ramet-*/sandboxes/sb*' >/dev/null; }; then
    exit "$status"
  fi
  echo "the server has ended with status $status, and is started again" >&2
  sleep 1
  [ -z "$stopping" ] || exit "$status"
done

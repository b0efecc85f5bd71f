#!/usr/bin/env bash
# Runs a command in the Debian 13 that has Swift. It sees the repository and the current directory at their usual paths.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/../..")
root=$repository/.build/tools/swift
exec bwrap --ro-bind "$root/usr" /usr --ro-bind "$root/etc" /etc --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
  --proc /proc --dev /dev --tmpfs /tmp --bind "$repository" "$repository" --bind "$PWD" "$PWD" --setenv HOME /tmp --setenv PATH /usr/bin --die-with-parent "$@"

#!/usr/bin/env bash
# Takes the place of ramet, and runs it where every file system is read-only but for two folders, /proc and the cgroups.
set -euo pipefail
[ "${1:-}" = inside ] || exec unshare --mount --propagation private "$0" inside "$@"
shift
for folder in "$CONFINED_DATA" "$CONFINED_HOME"; do
  mount --bind "$folder" "$folder"
done
findmnt --list --noheadings --output TARGET | while read -r target; do
  case $target in
    "$CONFINED_DATA" | "$CONFINED_HOME" | /proc | /sys/fs/cgroup*) ;;
    *) ! mountpoint --quiet "$target" || mount --options remount,bind,ro "$target" ;; # One that is covered has no path.
  esac
done
# Another home keeps the user's Docker logins from an admin's pulls.
export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache} HOME=$CONFINED_HOME DOCKER_CONFIG=$CONFINED_HOME TMPDIR=$CONFINED_HOME
exec "$CONFINED_PROGRAM" "$@"

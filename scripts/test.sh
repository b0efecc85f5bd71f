#!/usr/bin/env bash
# Runs the compiled tests of test/, as root. They wait for much of their time, so several run at once, each in a process of its own.
# Arguments: their binary, how many at once, a regex that picks some, and one that leaves some out.
set -euo pipefail
binary=$(realpath "$1")
cd "$(dirname "$0")/../test"

run() {
  local output
  if output=$(GORACE=atexit_sleep_ms=0 "$0" -test.run "^$1\$" -test.v -test.timeout 45m 2>&1); then
    grep '^--- ' <<<"$output"
  else
    printf '%s\n' "$output"
    return 1
  fi
}
export -f run

listed=$("$binary" -test.list "${3:-.}" | tee >(grep -v '^Test' >&2)) # This also builds the templates that all need.
# shellcheck disable=SC2016
grep '^Test' <<<"$listed" | grep -Ev "${4:-^$}" | xargs --max-procs "$2" --max-args 1 bash -c 'run "$1"' "$binary"

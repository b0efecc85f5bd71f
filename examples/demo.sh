#!/usr/bin/env bash
# A tour of Ramet. `make demo` runs it against a server of its own.
set -euo pipefail
show() {
  printf '\n$ %s\n' "$1"
  eval "$1"
}

show "ramet run -- python3 -c 'import platform; print(\"Hello from Python\", platform.python_version(), \"on\", platform.node())'"
# shellcheck disable=SC2016 # show expands them.
{
  show 'id=$(ramet create --memory-mib 256)'
  show 'echo "console.log(6 * 7)" | ramet cp - $id:answer.js'
  show 'ramet exec -n $id -- node answer.js'
  show 'ramet exec -n $id -- tail /dev/zero || echo "The sandbox lives on."'
  show 'ramet ls'
  show 'ramet rm $id'
}

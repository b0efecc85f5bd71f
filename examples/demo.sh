#!/usr/bin/env bash
# A tour of Ramet. `make demo` runs it against a server of its own.
set -euo pipefail
show() {
  printf '\n$ %s\n' "$1"
  eval "$1"
}

show "ramet run -- python3 -c 'import platform; print(\"Hello from Python\", platform.python_version(), \"on\", platform.node())'"
cd "$(dirname "$0")"
# shellcheck disable=SC2016 # show expands them.
{
  show 'id=$(ramet create --memory-mib 512)'
  show 'ramet cp counter.py $id:'
  show 'ramet exec -d $id -- python3 counter.py'
  show 'ramet exec -n $id -- curl -s --retry 10 --retry-connrefused localhost:8000'
  show 'time children=$(ramet fork --count 5 $id)'
  show 'for child in $children; do ramet exec -n $child -- curl -s localhost:8000; done'
  show 'ramet pause $id'
  show 'ramet exec -n $id -- curl -s localhost:8000'
  show 'ramet exec -n $id -- tail /dev/zero || echo "The sandbox lives on."'
  show 'ramet rm $id $children'
}

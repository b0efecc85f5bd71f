#!/usr/bin/env bash
# Copies the pinned gVisor module to DIR and applies the series in patches/.
set -euo pipefail
tree=$(realpath -m "${1:?usage: patch.sh DIR}")
cd "$(dirname "$0")"

pin=$(awk '$1 == "gvisor.dev/gvisor" { print $2 }' go.mod)
# A replaced module has no line in go.sum, so its checksum is kept in pin.sum.
download=$(cd / && go mod download -json "gvisor.dev/gvisor@$pin") || {
  echo "could not download gVisor: $download" >&2
  exit 1
}
field() { sed -n "s/^\t\"$1\": \"\(.*\)\",\$/\1/p" <<<"$download"; }
if [ "$(field Sum)" != "$(cat pin.sum)" ]; then
  echo "gVisor $pin has the checksum $(field Sum), but pin.sum expects $(cat pin.sum)" >&2
  exit 1
fi

rm -rf "$tree"
mkdir -p "$(dirname "$tree")"
cp -r --no-preserve=mode "$(field Dir)" "$tree"
for patch in patches/*/; do
  (cd "$patch" && find . -name '*.go' -exec cp --parents -t "$tree" {} +)
  if [ -f "$patch/hooks.patch" ]; then
    patch --quiet --fuzz=0 --no-backup-if-mismatch -p1 -d "$tree" <"$patch/hooks.patch"
  fi
done

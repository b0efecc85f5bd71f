#!/usr/bin/env bash
# Installs runsc from the pinned module, without our patches, into DIR. It is
# what the benchmarks and tests compare Ramet with.
set -euo pipefail
out=$(realpath -m "${1:?usage: stock.sh DIR}")
pin=$(awk '$1 == "gvisor.dev/gvisor" { print $2 }' "$(dirname "$0")/go.mod")
cd /

GOBIN=$out/gvisor-bin go install -trimpath "gvisor.dev/gvisor/runsc@$pin" "gvisor.dev/gvisor/runsc/cmd/sentry@$pin"
mv "$out/gvisor-bin/sentry" "$out/gvisor-bin/gvisor_sentry"
module=$(go env GOMODCACHE)/gvisor.dev/gvisor@$pin
for helper in prewarmer=gvisor-sentry-prewarmer procumounter=gvisor-proc-umounter fdparking=runsc-fd-parking; do
  gcc -O2 -static -nostdlib -ffreestanding -fno-stack-protector -o "$out/gvisor-bin/${helper#*=}" "$module/runsc/${helper%=*}/${helper%=*}.c"
done
mv "$out/gvisor-bin/runsc" "$out/runsc"

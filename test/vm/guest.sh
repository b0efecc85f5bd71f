#!/bin/bash
# Runs the tests inside the guest. As process 1, it also reaps the launchers of killed servers.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin HOME=/root XDG_CACHE_HOME=/var/tmp/cache
cd /var/tmp/ramet/test
stty -onlcr # The console ends up in a log, which wants no carriage returns.

stop() {
  sync
  echo b >/proc/sysrq-trigger
}
trap stop EXIT

echo "Linux $(uname -r), $(nproc) CPUs, cgroup v2 controllers: $(</sys/fs/cgroup/cgroup.controllers)"
# The server's own view counts, since that decides which code is tested.
checks=$(../bin/ramet doctor) || true
if ! grep -Eq 'cgroups +v2$' <<<"$checks"; then
  printf '%s\n' "The guest is not on cgroup v2:" "$checks"
  exit 1
fi

status=0
RAMET_TEST_ACCEL=kvm RAMET_TEST_SLOWDOWN=$(</var/tmp/slowdown) ./test -test.v -test.run "$(</var/tmp/tests)" -test.timeout "$(</var/tmp/timeout)" || status=$?
echo "$status" >/var/tmp/status
# The host reads the disk without replaying its journal, and a freeze empties that.
fsfreeze --freeze /var/tmp

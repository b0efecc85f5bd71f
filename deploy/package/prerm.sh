#!/bin/sh
set -e
[ "$1" = remove ] || exit 0

# The sandboxes would run on with no server, so it is first started again to pause them as it stops.
if [ -d /run/systemd/system ] && systemctl --quiet is-active ramet.service; then
  settings=/run/systemd/system/ramet.service.d/removal.conf
  printf '[Service]\nExecStart=\nExecStart=ramet serve --save-on-stop\n' | install -D -m 644 /dev/stdin "$settings"
  systemctl daemon-reload
  systemctl restart ramet.service || true
  systemctl stop ramet.service
  rm "$settings"
fi

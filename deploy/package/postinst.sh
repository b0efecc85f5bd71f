#!/bin/sh
set -e
[ "$1" = configure ] || exit 0

if [ -f /etc/apparmor.d/abi/4.0 ]; then # An older AppArmor neither needs the profile nor can read it.
  ln -sf /usr/share/ramet/apparmor-profile /etc/apparmor.d/ramet
  ! aa-enabled --quiet 2>/dev/null || apparmor_parser --replace /etc/apparmor.d/ramet
fi

# It enables the unit only if the operator has not disabled it.
deb-systemd-helper unmask ramet.service >/dev/null
! deb-systemd-helper --quiet was-enabled ramet.service || deb-systemd-helper enable ramet.service >/dev/null
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  deb-systemd-invoke restart ramet.service || echo 'Ramet has not started. "journalctl -u ramet" and "ramet doctor" say why.' >&2
fi

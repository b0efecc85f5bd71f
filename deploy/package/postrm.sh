#!/bin/sh
set -e
case $1 in
remove)
  [ ! -L /etc/apparmor.d/ramet ] || rm /etc/apparmor.d/ramet
  [ ! -d /run/systemd/system ] || systemctl daemon-reload
  ;;
purge)
  ! command -v deb-systemd-helper >/dev/null || deb-systemd-helper purge ramet.service >/dev/null
  rm -rf /var/cache/ramet
  [ ! -d /var/lib/ramet ] || echo 'The paused sandboxes, volumes and keys in /var/lib/ramet are kept.' >&2
  ;;
esac

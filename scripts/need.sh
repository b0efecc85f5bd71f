#!/usr/bin/env bash
# Installs what is missing, or names it where there is no apt.
# Each argument is PROGRAM=PACKAGE or /FILE=PACKAGE, with Debian's name for the package.
set -euo pipefail

missing=()
for wanted in "$@"; do
  if ! PATH=$PATH:/usr/sbin command -v "${wanted%=*}" >/dev/null && ! compgen -G "/${wanted%=*}" >/dev/null; then
    missing+=("${wanted#*=}")
  fi
done
[ ${#missing[@]} -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Please install these (they are Debian's names), and try again: ${missing[*]}" >&2
  exit 1
fi
echo "Installing ${missing[*]}" >&2
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null

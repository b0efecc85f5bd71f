# shellcheck shell=sh
# Adds the user $1, who may sudo, unless the image has one of that name. It needs no tool for accounts.
mkdir -p /etc/sudoers.d "/home"
touch /etc/passwd /etc/group
if ! grep -q "^$1:" /etc/passwd; then
  id=1000
  while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
  shell=/bin/bash
  [ -x $shell ] || shell=/bin/sh
  group=$(grep "^$1:" /etc/group | cut -d: -f3)
  [ -n "$group" ] || echo "$1:x:$id:" >>/etc/group
  echo "$1:x:$id:${group:-$id}::/home/$1:$shell" >>/etc/passwd
  [ ! -e /etc/shadow ] || echo "$1:*:::::::" >>/etc/shadow
  [ -e "/home/$1" ] || [ ! -d /etc/skel ] || cp -R /etc/skel "/home/$1"
  mkdir -p "/home/$1"
  chown -R "$id:${group:-$id}" "/home/$1"
elif [ "$1" != user ]; then
  exit 0
fi
echo "$1 ALL=(ALL:ALL) NOPASSWD: ALL" >"/etc/sudoers.d/$1"
chmod 440 "/etc/sudoers.d/$1"

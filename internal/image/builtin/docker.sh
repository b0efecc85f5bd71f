#!/bin/sh
# Readies the tree that base.sh has made, in ./root, for dockerd.
# The daemon's settings are in the script that starts it, which is not part of the image.
set -eu
chroot root usermod --append --groups docker user
# gVisor implements the interface of the legacy tools, and a microVM's kernel has the modules for it.
chroot root update-alternatives --quiet --set iptables /usr/sbin/iptables-legacy
chroot root update-alternatives --quiet --set ip6tables /usr/sbin/ip6tables-legacy
# A sandbox mounts a part of its disk, and a microVM its kernel's modules too, where an image has these empty.
mkdir -p root/var/lib/docker root/usr/lib/modules root/etc/docker

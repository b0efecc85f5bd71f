#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. If it fails, the kernel panics and QEMU ends.
set -eu
/bin/busybox --install -s /bin
mkdir /proc /sys
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done
ip link set lo up

disk() { echo "/dev/$(grep -lx "$1" /sys/block/*/serial | cut -d/ -f4)"; }
mount -t erofs -o ro "$(disk root)" /root
mount -t ext4 "$(disk disk)" /root/var/tmp
for dir in tmp run; do mount -t tmpfs tmpfs "/root/$dir"; done
for dir in dev proc sys; do mount --move "/$dir" "/root/$dir"; done
mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup2 /root/sys/fs/cgroup # as systemd does
mkdir /root/dev/pts
mount -t devpts devpts /root/dev/pts
ln -s /proc/self/fd /root/dev/fd
exec switch_root /root /var/tmp/guest.sh

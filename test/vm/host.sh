#!/usr/bin/env bash
# Builds, as root, the disk of an emulated Debian host with systemd, cgroup v2, containerd and sshd, in the directory that it is given.
set -euo pipefail
PATH=$PATH:/usr/sbin
"$(dirname "$0")/../../scripts/need.sh" qemu-system-x86_64=qemu-system-x86 mke2fs=e2fsprogs mmdebstrap=mmdebstrap ssh=openssh-client \
  /usr/share/keyrings/debian-archive-keyring.gpg=debian-archive-keyring
mkdir -p "$1"
cd "$1"
rm -rf root ./*.ext4 key key.pub
ssh-keygen -q -t ed25519 -N '' -C '' -f key
unshare --mount --pid --fork mmdebstrap --quiet --mode=root --variant=minbase \
  --include=systemd-sysv,dbus,dbus-user-session,libpam-systemd,udev,kmod,linux-image-cloud-amd64,openssh-server,iproute2,procps,sudo,curl,uidmap \
  --include=containerd,runc,containernetworking-plugins,iptables,apparmor bookworm root

install -D -m 600 key.pub root/root/.ssh/authorized_keys
echo '/dev/vda / ext4 defaults 0 0' >root/etc/fstab
rm -f root/etc/hostname root/etc/resolv.conf root/etc/apt/apt.conf.d/99mmdebstrap
: >root/etc/resolv.conf
# The address comes on the kernel's command line.
cat >root/etc/systemd/system/address.service <<'EOF'
[Unit]
Before=network.target
[Service]
Type=oneshot
ExecStart=/bin/sh -c 'ip addr add $(sed "s/.*address=//; s/ .*//" /proc/cmdline)/24 dev eth0 && ip link set eth0 up'
[Install]
WantedBy=multi-user.target
EOF
systemctl --quiet --root root enable address
systemctl --quiet --root root disable containerd apt-daily.timer apt-daily-upgrade.timer e2scrub_reap
cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
mke2fs -q -t ext4 -d root building.ext4 24G >/dev/null
rm -rf root
mv building.ext4 disk.ext4

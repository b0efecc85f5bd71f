#!/bin/sh
# Assembles what a microVM's jail holds, in ./base.kit: QEMU, mke2fs, their libraries, a kernel, and its modules.
# Arguments: the Debian suite, then options and sources for mmdebstrap.
# The packages are only unpacked, since installing a kernel would change how the host boots.
set -eu
umask 022
suite=$1
shift

mmdebstrap --mode=root --variant=extract --include=qemu-system-x86,linux-image-cloud-amd64,busybox-static,e2fsprogs,kmod "$suite" root "$@"
echo 'I: picking the files...' >&2
for dir in bin sbin lib lib64; do
  mkdir -p "root/usr/$dir"
  if [ -d "root/$dir" ] && [ ! -L "root/$dir" ]; then
    cp -aln "root/$dir/." "root/usr/$dir" && rm -r "root/${dir:?}"
  fi
  ln -sfn "usr/$dir" "root/$dir"
done

cat >root/pick <<'EOF'
set -euo pipefail
export PATH=/usr/sbin:/usr/bin
kit=/base.kit
mkdir -p $kit/dev $kit/proc $kit/firmware /initrd/modules /tools/modules
add() { mkdir -p "$kit${1%/*}" && cp -L "$1" "$kit$1"; }
for program in /usr/bin/qemu-system-x86_64 /usr/sbin/mke2fs $(find /usr/lib/x86_64-linux-gnu/qemu -name 'accel-tcg-x86_64.so'); do
  add "$program"
  for library in $(/lib64/ld-linux-x86-64.so.2 --list "$program" | grep -o '/[^ ]*'); do add "$library"; done
done
add /etc/mke2fs.conf
cp -L /usr/share/seabios/bios-microvm.bin /usr/share/qemu/linuxboot_dma.bin /usr/share/qemu/kvmvapic.bin $kit/firmware

kernel=$(ls /usr/lib/modules)
cp "/boot/vmlinuz-$kernel" $kit/vmlinuz
find /usr/lib/modules -name '*.ko.xz' -exec busybox unxz {} +
/usr/sbin/depmod "$kernel"
# Numbered in the order of loading. The kernel asks for the others when it needs them.
number=100
for module in $(/usr/sbin/modprobe -S "$kernel" --show-depends -a virtio_mmio virtio_blk virtio_console virtio_net virtio_balloon crc32c_generic erofs ext4 overlay fuse |
  awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
  cp "$module" "/initrd/modules/$((number += 1))-${module##*/}"
done
# The same packages give the same kit on any host, so that saved memory can move between them.
find /initrd -exec touch -d @0 {} +
(cd /initrd && find . | sort | cpio -o -H newc --ignore-devno --renumber-inodes) >$kit/initrd
mv "/usr/lib/modules/$kernel" /tools/modules
cp /usr/bin/busybox /tools/modprobe
EOF
# BusyBox finds its own commands through /proc.
mkdir -p root/proc && mount -t proc proc root/proc
chroot root /usr/bin/busybox sh /pick
umount root/proc
mkfs.erofs --quiet -x-1 -T0 --all-root -U00000000-0000-0000-0000-000000000000 root/base.kit/tools.erofs root/tools
mv root/base.kit .

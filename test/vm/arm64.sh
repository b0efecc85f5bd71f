#!/usr/bin/env bash
# Builds for arm64 in a copy of the tree, and as root runs, forks and pauses a sandbox on an emulated arm64 host with no network.
# It also checks the rules for address spaces there, since the stub that maps memory is written in assembly.
set -euo pipefail
cd "$(dirname "$0")/../.."
scripts/need.sh qemu-system-aarch64=qemu-system-arm qemu-aarch64=qemu-user cpio=cpio rsync=rsync mkfs.erofs=erofs-utils \
  aarch64-linux-gnu-gcc=gcc-aarch64-linux-gnu /usr/aarch64-linux-gnu/lib/libc.a=libc6-dev-arm64-cross
work=$PWD/.build/vm/arm64
mkdir -p "$work/source"
git ls-files -co --exclude-standard | rsync -a --ignore-missing-args --files-from=- . "$work/source"
GOARCH=arm64 make --silent -C "$work/source" build
cd "$work"

# Packages are only unpacked, since nothing here can run their scripts. So the template is a few of base's.
if [ ! -f kernel ]; then
  rm -rf root
  mmdebstrap --quiet --variant=extract --architectures=arm64 --include=bash,bash-static,coreutils,busybox-static,python3-minimal,linux-image-cloud-arm64 bookworm root
  mv root/boot/vmlinuz-* vmlinuz
  rm -rf root/{boot,lib/modules,usr/share/{doc,locale,man}}
  mkdir -p root/{dev,proc,sys,tmp,root,home/user,var/tmp}
  chown 1000:1000 root/home/user
  chmod 1777 root/tmp
  ln -sf bash root/bin/sh
  printf 'root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n' >root/etc/passwd
  printf 'root:x:0:\nuser:x:1000:\n' >root/etc/group
  mkfs.erofs --quiet -x-1 -Enoinline_data base.erofs root
  mv vmlinuz kernel
fi
cp source/bin/ramet base.erofs root/bin
aarch64-linux-gnu-gcc -O1 -static -pthread -Wl,-e,entry -s -o root/bin/addressspace source/test/testdata/addressspace/*.c
cat >root/init <<'EOF'
#!/bin/bash
set -e
trap 'cat /log; busybox poweroff -f' EXIT
export PATH=/usr/bin:/bin HOME=/root
for each in 'proc /proc' 'sysfs /sys' 'devtmpfs /dev' 'cgroup2 /sys/fs/cgroup' 'tmpfs /var/lib'; do busybox mount -t ${each% *} none ${each#* }; done
busybox ip link set lo up
ramet prepare base 2>/dev/null || mv /bin/base.erofs ~/.cache/ramet/base-*/
ramet serve --pool 0 --silence-limit 10m --queue-timeout 10m 2>/log &
until busybox grep -q 'INFO ready' /log; do kill -0 $!; sleep 1; done
parent=$(ramet create)
[ "$(ramet exec $parent 'uname -m; echo memory >/dev/shm/f; echo disk >f')" = aarch64 ]
ramet exec -d $parent -- python3 -c 'import os, time
while not os.path.exists("go"): time.sleep(0.2)
open("went", "w").write("on")'
child=$(ramet fork $parent)
ramet pause $child
[ "$(ramet exec $child 'touch go; until [ -s went ]; do sleep 0.2; done; echo $(cat /dev/shm/f f went)')" = 'memory disk on' ]
[ "$(ramet exec $parent ls)" = f ]
ramet cp /bin/addressspace $child:/tmp/addressspace
ramet exec $child 'chmod +x /tmp/addressspace; /tmp/addressspace -s 1 -r 2 revoke fresh fork exec model file'
echo "arm64 has $(echo passed)"
EOF
chmod +x root/init
(cd root && find . | cpio --quiet -o -H newc) >initrd
timeout --foreground 1800 qemu-system-aarch64 -M virt -accel tcg,thread=multi -cpu neoverse-n1 -smp 2 -m 4G -nodefaults -no-user-config -display none -no-reboot -nic none \
  -serial stdio -kernel kernel -initrd initrd -append 'console=ttyAMA0 quiet panic=-1 mitigations=off' </dev/null | tee console
grep -q '^arm64 has passed' console

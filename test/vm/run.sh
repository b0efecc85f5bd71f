#!/usr/bin/env bash
# Runs tests, as root and after make build, on an emulated host with cgroup v2 and no network.
# Argument: a regex for -test.run. Without one, it runs the tests of limits and recovery, and those of microVMs under KVM.
# RAMET_VM_TIMEOUT bounds the guest's life, in seconds.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin

fail() {
  echo "test-vm: $*" >&2
  exit 1
}

[ "$(uname -m)" = x86_64 ] || fail "this needs an x86-64 host"
[ "$(id -u)" = 0 ] || fail "this needs root; run make test-vm"
[ -x bin/ramet ] || fail "this needs a build; run make test-vm"
tests=${1:-"^($(sed -En 's/^func (Test\w+)\(.*/\1/p' test/limits_test.go test/recovery_test.go test/microvm_test.go | paste -sd'|'))\$"}
limit=${RAMET_VM_TIMEOUT:-7200}
[[ $limit =~ ^[1-9][0-9]*$ ]] || fail "RAMET_VM_TIMEOUT must be a number of seconds"

scripts/need.sh qemu-system-x86_64=qemu-system-x86 cpio=cpio mke2fs=e2fsprogs mmdebstrap=mmdebstrap \
  /usr/share/keyrings/debian-archive-keyring.gpg=debian-archive-keyring

mkdir -p .build/vm
work=$(mktemp -d "$PWD/.build/vm/run.XXXXXX")
qemu=
finish() {
  [ -z "$qemu" ] || { kill "$qemu" && wait "$qemu"; } 2>/dev/null || true
  rm -rf "$work"
}
trap finish EXIT

# The kernel and BusyBox are only unpacked: installing a kernel would change how the host boots.
packages=.build/vm/packages
download() {
  local kernel
  kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image-/ {print $2}')
  [ -n "$kernel" ] && (cd "$work" && apt-get download -qq -o APT::Sandbox::User=root "$kernel" busybox-static)
}
if [ ! -d "$packages" ]; then
  echo "Fetching Debian's cloud kernel" >&2
  download || { apt-get update -qq && download; } || fail "apt could not fetch linux-image-cloud-amd64 and busybox-static"
  for package in "$work"/*.deb; do dpkg-deb -x "$package" "$work/packages"; done
  mv -T "$work/packages" "$packages"
fi

# The disk becomes /var/tmp. The cache is on it too, so that each server can link the image and not copy it.
files=$work/files
mkdir -p "$files"/{ramet/bin,ramet/test,cache/ramet}
CGO_ENABLED=0 go test -c -o "$files/ramet/test/test" ./test
cp bin/ramet "$files/ramet/bin"
cp test/vm/guest.sh "$files"
printf '%s' "$tests" >"$files/tests"
# The tests' own limit comes first, since it says where they were stuck.
echo "$((limit * 9 / 10))s" >"$files/timeout"
echo "${RAMET_TEST_SLOWDOWN:-10}" >"$files/slowdown"

# Building the base image and the microVMs' kit takes a network, so the host does it.
cache_of() { { bin/ramet doctor || true; } | sed -n "s/.* $1 .* built, in //p"; }
(cd test && "$files/ramet/test/test" -test.run '^$' 2>&1 | sed '/^PASS$/d; /no tests to run/d')
base=$(compgen -G "$(cache_of template)/*.erofs") || fail "found no base image"
kit=$(compgen -G "$(cache_of microVMs)/*.kit") || fail "found no kit"
cp -a "${base%/*}" "${kit%/*}" "$files/cache/ramet"
chmod 1777 "$files"
mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=1 -d "$files" "$work/disk" 16G >/dev/null
rm -r "$files"

initrd=$work/initrd
mkdir -p "$initrd"/{bin,dev,modules,root}
cp "$(find "$packages" -type f -path '*/bin/busybox')" "$initrd/bin"
cp test/vm/init.sh "$initrd/init"
# Numbered in the order of loading. One that is missing is built in, or not needed, in this kernel.
number=10
for module in virtio_ring virtio virtio_mmio virtio_blk libcrc32c erofs irqbypass kvm ccp kvm-amd; do
  find "$packages" -name "$module.ko*" -exec cp {} "$initrd/modules/$((number++))-$module" \;
done
(cd "$initrd" && find . | cpio --quiet -o -H newc) >"$work/initrd.cpio"

# Emulated, because a CI machine seldom has a KVM that works. Calibrating the clock is then unreliable.
# Nothing runs on CPU 0. Whenever another CPU restores its FPU, QEMU rewrites a word of CPU 0's flags with no lock,
# and that word also says whether a KVM guest is running there: a lost write resets the guest.
timeout --foreground --kill-after=10 "$limit" qemu-system-x86_64 \
  -M microvm,acpi=on,rtc=on -accel tcg,thread=multi -cpu max -smp 3 -m 4G \
  -nodefaults -no-user-config -display none -no-reboot -nic none -global virtio-mmio.force-legacy=false \
  -chardev "stdio,id=console,logfile=$work/console" -serial chardev:console \
  -drive "if=none,id=root,format=raw,readonly=on,file=$base" -device virtio-blk-device,drive=root,serial=root \
  -drive "if=none,id=disk,format=raw,cache=unsafe,file=$work/disk" -device virtio-blk-device,drive=disk,serial=disk \
  -kernel "$(compgen -G "$packages/boot/vmlinuz-*")" -initrd "$work/initrd.cpio" \
  -append 'console=ttyS0 quiet reboot=t panic=-1 isolcpus=0 tsc_early_khz=2600000 tsc=reliable no_timer_check' </dev/null &
qemu=$!
ended=0
wait "$qemu" || ended=$?
qemu=

case $ended in
0) ;;
124) fail "the guest was still running after $limit seconds" ;;
*) fail "QEMU ended with status $ended" ;;
esac
# QEMU ends with 0 after a panic too, so the verdict is a file that the guest writes last.
status=$(debugfs -R 'cat /status' "$work/disk" 2>/dev/null)
[ -n "$status" ] || fail "the guest stopped before the tests had ended"
[ "$status" = 0 ] || fail "the tests failed"
! grep -q '^testing: warning: no tests to run' "$work/console" || fail "no test matches $tests"

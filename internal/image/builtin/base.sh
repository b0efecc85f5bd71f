#!/bin/sh
# Builds a template in the current directory, as base.erofs.
# Arguments: the Debian suite, then options and sources for mmdebstrap.
# MORE_PACKAGES and the script in MORE_STEPS make another template than base.
# Any change to this file makes servers build the template again.
set -eu
umask 022
suite=$1
shift

cat >customize <<'EOF'
#!/bin/sh
set -eu
root=$1
chroot "$root" useradd --create-home --shell /bin/bash --uid 1000 --groups sudo user
chmod 755 "$root/home/user"
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/user"
chmod 440 "$root/etc/sudoers.d/user"
# One archive takes a program four system calls to load, and the directory seventy.
chroot "$root" localedef --add-to-archive /usr/lib/locale/C.utf8
# Each login shell would otherwise start a process, which takes longer than all the rest.
sed -i 's/"$(id -u)"/"${EUID:-$(id -u)}"/' "$root/etc/profile"
# Each SSH connection makes a key of its own. sshd lets nobody into an account that is locked.
rm -f "$root"/etc/ssh/ssh_host_*
chroot "$root" usermod --password '*' user
mkdir -p "$root/run/sshd"
# fusermount reads this link, which only systemd or a container engine would make.
ln -sfn ../proc/self/mounts "$root/etc/mtab"
# A sandbox is its own virtual environment.
rm -f "$root"/usr/lib/python3*/EXTERNALLY-MANAGED
EOF
chmod +x customize

mmdebstrap --mode=root --variant=minbase \
  --include=bash,bash-static,coreutils,procps,sudo,git,curl,ca-certificates,python3,python3-pip,python3-venv,python-is-python3,nodejs,npm \
  --include=openssh-server,rsync,patch,make,jq,ripgrep,less,unzip,iproute2 \
  ${MORE_PACKAGES:+"--include=$MORE_PACKAGES"} \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*/LC_MESSAGES/*' \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
  --customize-hook=./customize "$suite" root "$@"
sh -c "${MORE_STEPS:-}"

# Nothing of the host stays: not its name, its resolver, its proxy or its mirror's password.
: >root/etc/hostname
: >root/etc/hosts
: >root/etc/resolv.conf
rm -f root/etc/apt/apt.conf.d/99mmdebstrap root/var/log/apt/* root/var/log/dpkg.log
sed -i -E 's|://[^/@ ]*@|://|' root/etc/apt/sources.list

echo 'I: packing the image...' >&2
# gVisor reads neither compressed EROFS nor its extended attributes.
# An inline tail would have to be copied whenever its file is mapped.
mkfs.erofs --quiet -x-1 -Enoinline_data base.erofs root

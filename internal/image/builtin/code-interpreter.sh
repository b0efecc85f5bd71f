#!/bin/sh
# Adds Python's data libraries to the tree that base.sh has made, in ./root.
set -eu

# pip reaches its index as the host's would. The mounts are this build's alone.
lent=
for file in /etc/resolv.conf /etc/hosts /etc/pip.conf /etc/ssl/certs/ca-certificates.crt /dev/null /dev/urandom; do
  [ -e "$file" ] || continue
  [ -e "root$file" ] || : >"root$file"
  mount --bind "$file" "root$file"
  lent="$lent root$file"
done

# The bounds are for the interfaces that our drivers use, and for programs that were written for E2B's Matplotlib.
echo 'I: installing Python libraries...' >&2
PATH=/usr/sbin:/usr/bin:/sbin:/bin PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
  chroot root python3 -m pip install --quiet --no-cache-dir --disable-pip-version-check --root-user-action=ignore --only-binary=:all: \
  'ipython<10' numpy pandas 'matplotlib<3.11' pillow scipy scikit-learn seaborn plotly nbformat openpyxl 'jupyter-client<9' ipykernel pytest 'e2b-charts<2'

# What the libraries write on first use would otherwise show in every sandbox's diff.
env -i HOME=/home/user PATH=/usr/sbin:/usr/bin:/sbin:/bin chroot --userspec=user:user root \
  python3 -c 'import IPython, matplotlib.pyplot; IPython.InteractiveShell.instance()'
rm -f root/home/user/.ipython/profile_default/history.sqlite

# shellcheck disable=SC2086 # It is a list.
umount $lent
rm -f root/etc/pip.conf

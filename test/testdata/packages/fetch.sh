#!/usr/bin/env bash
# Packs the suites, and all that they need, as suites.tar. Arguments: pip, and a directory.
set -euo pipefail
pip=$(realpath -s "$1")
here=$(realpath "$(dirname "$0")")
rm -rf "$2"
mkdir -p "$2/suites"
cd "$2/suites"
tested=(psutil==7.0.0 watchdog==6.0.0 pexpect==4.9.0)
"$pip" install --quiet --disable-pip-version-check --only-binary :all: --python-version 3.11 --target python "${tested[@]}" pytest==8.3.5 pytest-timeout==2.3.1 flaky==3.8.1 PyYAML==6.0.2
"$pip" download --quiet --disable-pip-version-check --no-deps --no-binary watchdog,pexpect "${tested[@]:1}"
for source in *.tar.gz; do mkdir "${source%-*}" && tar xf "$source" --strip-components=1 -C "${source%-*}" && rm "$source"; done
npm install --silent --no-audit --no-update-notifier --ignore-scripts --prefix . sonic-boom@4.2.0 thread-stream@3.1.0 tap@16.3.10 proxyquire@2.1.3 @sinonjs/fake-timers@11.2.2 why-is-node-running@2.3.0

# Debian splits CPython's tests between two packages.
apt-get download -qq -o APT::Sandbox::User=root libpython3.11-testsuite libpython3.11-stdlib
for package in *.deb; do
  dpkg-deb --extract "$package" debian
done
mkdir cpython
mv debian/usr/lib/python3.11/test cpython
cp "$here/unittests.py" cpython
cp "$here/terminal.py" .
rm -r debian ./*.deb

"$here/fetch-bubblewrap.sh" bubblewrap

tar cf ../suites.tar --owner=1000 --group=1000 .

#!/usr/bin/env bash
# Makes a directory with Debian's bubblewrap, the tests from its source package, and the tools that those call.
set -euo pipefail
out=$(realpath -m "$1")
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
cd "$work"

apt-get download -qq -o APT::Sandbox::User=root bubblewrap libcap2-bin python3-seccomp
for package in *.deb; do
  dpkg-deb --extract "$package" debian
done

# The host seldom lists source packages, so apt gets lists of its own, from the host's mirrors.
# shellcheck disable=SC2016
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Identifier: Packages' 'Origin: Debian' 'Component: main' | sort --unique >sources.list
mkdir -p lists/partial
apt=(apt-get -qq -o APT::Sandbox::User=root -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
"${apt[@]}" update
"${apt[@]}" source --download-only "bubblewrap=$(dpkg-deb --field bubblewrap_*.deb Version)"
tar xf bubblewrap_*.orig.tar.xz

mkdir -p "$out/bin"
mv bubblewrap-*/tests "$out"
mv debian/usr/lib/python3/dist-packages "$out/python"
find debian -type f \( -name bwrap -o -name capsh -o -name getpcaps \) -executable -exec mv --target-directory "$out/bin" {} +
gcc -O1 -D_GNU_SOURCE -o "$out/tests/try-syscall" "$out/tests/try-syscall.c"

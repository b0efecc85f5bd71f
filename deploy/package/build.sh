#!/usr/bin/env bash
# Packs this host's build, and clients for other systems, into a directory that has the SDKs' packages. It runs under scripts/with-server.sh.
set -euo pipefail
out=$(realpath "$1")
cd "$(dirname "$0")/../.."
umask 022
version=$(ramet --version | grep -oE '[0-9]+\.[0-9]+\.[0-9]+')
architecture=$(go env GOARCH)
work=$(mktemp -d /var/tmp/ramet-package.XXXXXX)
trap 'rm -rf "$work"' EXIT
find "$out" -name 'ramet*' ! -name "ramet-$version-py3-*.whl" ! -name "ramet-$version.tgz" -delete

usr=$work/root/usr docs=$work/root/usr/share/doc/ramet template=$(ramet prepare base)
install -D bin/ramet "$usr/bin/ramet"
install -D -m 644 -t "$usr/share/ramet/$(basename "${template%/*}")" "$template"
install -m 644 -t "$usr/share/ramet" deploy/package/apparmor-profile
install -D -m 644 -t "$usr/lib/systemd/system" deploy/package/ramet.service
find docs -type f -exec install -D -m 644 {} "$docs/{}" \;
install -m 644 -t "$docs" README.md LICENSE
ln -s LICENSE "$docs/copyright"
ramet completion bash | install -D -m 644 /dev/stdin "$usr/share/bash-completion/completions/ramet"
python3 deploy/package/inventory.py "$version" "$docs"
cp "$docs/sbom.cdx.json" "$out/ramet-$version-linux-$architecture.cdx.json"
cp "$docs/third-party-licences.txt" "$out"

name=ramet-$version-linux-$architecture
tar -cf "$out/$name.tar.gz" -I pigz --owner=0 --group=0 -C "$work/root" --transform="flags=r;s|^usr|$name|" usr

mkdir "$work/root/DEBIAN"
for script in postinst prerm postrm; do install "deploy/package/$script.sh" "$work/root/DEBIAN/$script"; done
cat >"$work/root/DEBIAN/control" <<EOF
Package: ramet
Version: $version
Architecture: $architecture
Maintainer: The Ramet project
Section: admin
Priority: optional
Installed-Size: $(du -sk "$usr" | cut -f1)
Depends: init-system-helpers
Recommends: ca-certificates, mmdebstrap, erofs-utils, uidmap
Description: sandbox server for AI agents
 Ramet hands out isolated Linux machines in milliseconds, forks a running one
 without copying its memory, and pauses one to disk.
EOF
dpkg-deb --build --root-owner-group -Zzstd "$work/root" "$out/ramet_${version}_$architecture.deb" >/dev/null

for client in darwin-arm64 darwin-amd64 windows-amd64; do
  name=ramet-$version-$client
  install -D -m 644 -t "$work/$name" LICENSE "$docs/third-party-licences.txt"
  GOOS=${client%-*} GOARCH=${client#*-} go build -trimpath -ldflags=-s -o "$work/$name" ./cmd/ramet
  if [ "${client%-*}" = windows ]; then
    (cd "$work" && python3 -m zipfile -c "$out/$name.zip" "$name")
  else
    tar -czf "$out/$name.tar.gz" --owner=0 --group=0 -C "$work" "$name"
  fi
done
cd "$out"
sha256sum ramet* third-party-licences.txt | tee SHA256SUMS

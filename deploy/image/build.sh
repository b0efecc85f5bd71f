#!/usr/bin/env bash
# Builds the container image, as root and after make build, with no container engine and no registry.
# Arguments: the archive to write, which docker load and ctr import take, and the image's name.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
ramet=$here/../../bin/ramet
work=$(mktemp -d /var/tmp/ramet-image.XXXXXX)
trap 'rm -rf "$work"' EXIT

# The packages are for building the other templates.
# shellcheck disable=SC2016
unshare --mount --pid --fork mmdebstrap --quiet --mode=root --variant=minbase --format=tar --include=ca-certificates,mmdebstrap,erofs-utils \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --customize-hook='cd "$1" && : >etc/hostname && : >etc/resolv.conf && rm -f etc/apt/apt.conf.d/99mmdebstrap' bookworm "$work/debian.tar"
template=$("$ramet" prepare base)
tar -cf "$work/template.tar" -C "${template%/*/*}" --owner=0 --group=0 --mode=a+rX --transform='s|^|usr/share/ramet/|' "$(basename "${template%/*}")"
install -D "$ramet" "$work/files/usr/bin/ramet"
install "$here/entrypoint.sh" "$work/files/usr/bin/ramet-entrypoint"
tar -cf "$work/ramet.tar" -C "$work/files" usr/bin/ramet usr/bin/ramet-entrypoint

digests=$(cd "$work" && sha256sum debian.tar template.tar ramet.tar | sed 's/ .*/"/; s/^/"sha256:/' | paste -sd,)
cat >"$work/config.json" <<EOF
{"os": "linux", "architecture": "$(dpkg --print-architecture)", "rootfs": {"type": "layers", "diff_ids": [$digests]},
 "config": {"Entrypoint": ["ramet-entrypoint"], "Cmd": ["serve"], "ExposedPorts": {"7070/tcp": {}}, "Volumes": {"/var/lib/ramet": {}},
  "Env": ["PATH=/usr/sbin:/usr/bin", "RAMET_LISTEN=:7070", "RAMET_SAVE_ON_STOP=true", "XDG_CACHE_HOME=/var/lib/ramet/cache"]}}
EOF
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$2\"], \"Layers\": [\"debian.tar\", \"template.tar\", \"ramet.tar\"]}]" >"$work/manifest.json"
mkdir -p "$(dirname "$1")"
tar -cf "$1" -C "$work" manifest.json config.json debian.tar template.tar ramet.tar

#!/usr/bin/env bash
# Builds the images that compose.yaml names from the packages of the host's Debian, so that no container registry is needed.
# Argument: the archive to write. It is an OCI layout, which docker load takes too.
set -euo pipefail
umask 022
here=$(realpath "$(dirname "$0")")
archive=$(realpath -m "$1")
work=$archive.work
rm -rf "$work"
mkdir -p "$work"/{debs/partial,layout/blobs/sha256}
trap 'rm -rf "$work"' EXIT
cd "$work"

# Only the packages' installation scripts and PostgreSQL's JIT compiler need these, and they would double the images' size.
unneeded='^(perl|libperl|.*-perl_|libllvm|libz3|locales|libc-l10n|postgresql-(client-)?common)'

apt_get() {
  apt-get install -qq --no-install-recommends -o Dir::State::status=/dev/null -o Dir::Cache="$work/debs" -o Dir::Cache::archives="$work/debs" \
    -o Debug::NoLocking=true -o APT::Sandbox::User=root "$@"
}

# unpack takes a directory and packages. It unpacks them and what they need, except for what the layer "base" has.
unpack() {
  local dir=$1 file
  shift
  mkdir -p "$dir"
  touch base.list
  apt_get --download-only "$@"
  for file in debs/*.deb; do
    if basename "$file" | grep -Ev "$unneeded" | grep -qvxFf base.list; then
      dpkg-deb --extract "$file" "$dir"
      basename "$file" >>"$dir.list"
    fi
    rm "$file"
  done
  rm -rf "$dir"/usr/share/{doc,info,locale,man}
}

# add_blob moves a file into the layout, and prints its descriptor.
add_blob() {
  local file=$1 type=$2 sum
  sum=$(sha256sum <"$file" | cut -d' ' -f1)
  printf '{"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %d}' "$type" "$sum" "$(stat -c %s "$file")"
  mv "$file" "layout/blobs/sha256/$sum"
}

add_layer() {
  tar --create --file layer.tar --sort=name --owner=0 --group=0 --numeric-owner --directory "$1" .
  add_blob layer.tar layer.v1.tar
}

# add_image takes the name of an image, which is also the directory of its own layer, and its configuration.
add_image() {
  local name=$1 config=$2 layers manifest
  layers="[$base_layer, $(add_layer "$name")]"
  jq --arg architecture "$(go env GOARCH)" --argjson config "$config" \
    '{$architecture, os: "linux", $config, rootfs: {type: "layers", diff_ids: map(.digest)}}' <<<"$layers" >config.json
  manifest=$(jq --argjson config "$(add_blob config.json config.v1+json)" \
    '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", $config, layers: .}' <<<"$layers")
  echo "$manifest" >manifest.json
  add_blob manifest.json manifest.v1+json |
    jq --arg tag "registry.ok.test/$name:latest" '.annotations = {"io.containerd.image.name": $tag}' >>oci.list
  jq --arg tag "registry.ok.test/$name:latest" \
    'def blob: "blobs/" + (.digest | sub(":"; "/")); {Config: .config | blob, RepoTags: [$tag], Layers: .layers | map(blob)}' <<<"$manifest" >>docker.list
}

unpack base base-files bash coreutils dash grep libc-bin netbase sed util-linux
chmod 1777 base/tmp
printf '%s\n' root:x:0:0::/root:/bin/bash redis:x:998:998::/data:/bin/sh postgres:x:999:999::/var/lib/postgresql:/bin/sh >base/etc/passwd
printf '%s\n' root:x:0: redis:x:998: postgres:x:999: >base/etc/group
base_layer=$(add_layer base)
path=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

unpack postgres postgresql
rm -rf postgres/usr/lib/postgresql/*/lib/{bitcode,llvmjit*}
install -D "$here/postgres.sh" postgres/usr/local/bin/docker-entrypoint.sh
postgres_bin=$(echo postgres/usr/lib/postgresql/*/bin)
add_image postgres '{
  "Env": ["PATH='"$path:${postgres_bin#postgres}"'", "PGDATA=/var/lib/postgresql/data", "LANG=C.UTF-8"],
  "Entrypoint": ["docker-entrypoint.sh"],
  "Cmd": ["postgres"],
  "ExposedPorts": {"5432/tcp": {}},
  "Volumes": {"/var/lib/postgresql/data": {}},
  "StopSignal": "SIGINT"
}'

unpack redis redis-server
add_image redis '{
  "Env": ["PATH='"$path"'"],
  "Cmd": ["redis-server", "--protected-mode", "no"],
  "WorkingDir": "/data",
  "ExposedPorts": {"6379/tcp": {}},
  "Volumes": {"/data": {}}
}'

unpack web python3 python3-psycopg2 python3-redis
install -D "$here/web.py" web/app/web.py
# Debian compiles its modules as it installs them. Without that, each start of Python would.
web/usr/bin/python3 -I -m compileall -qq -s web -p / web/usr/lib/python3*
add_image web '{
  "Env": ["PATH='"$path"'"],
  "Cmd": ["python3", "/app/web.py"],
  "ExposedPorts": {"8000/tcp": {}},
  "StopSignal": "SIGINT"
}'

echo '{"imageLayoutVersion": "1.0.0"}' >layout/oci-layout
jq --slurp '{schemaVersion: 2, manifests: .}' oci.list >layout/index.json
jq --slurp . docker.list >layout/manifest.json
tar --create --file images.tar --owner=0 --group=0 --directory layout blobs index.json manifest.json oci-layout
mv images.tar "$archive"

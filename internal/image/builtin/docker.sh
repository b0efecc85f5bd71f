#!/bin/sh
# Readies the tree that base.sh has made, in ./root, for dockerd.
set -eu
chroot root usermod --append --groups docker user
# A microVM mounts a part of its disk, and its kernel's modules, where an image has these.
mkdir -p root/var/lib/docker root/usr/lib/modules
# Containers count against the limits of the sandbox's commands.
mkdir -p root/etc/docker
echo '{"cgroup-parent": "/commands/docker"}' >root/etc/docker/daemon.json
# Debian 12 has Compose only as a program of its own.
if [ ! -e root/usr/libexec/docker/cli-plugins/docker-compose ]; then
  mkdir -p root/usr/libexec/docker/cli-plugins
  cat >root/usr/libexec/docker/cli-plugins/docker-compose <<'EOF'
#!/bin/sh
[ "$1" != docker-cli-plugin-metadata ] || exec echo '{"SchemaVersion": "0.1.0", "Vendor": "Debian", "ShortDescription": "Docker Compose"}'
while [ "$1" != compose ]; do shift; done
shift
exec docker-compose "$@"
EOF
  chmod 755 root/usr/libexec/docker/cli-plugins/docker-compose
fi

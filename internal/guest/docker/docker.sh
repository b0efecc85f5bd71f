#!/bin/bash
# Runs Docker in a sandbox. The first argument is one of the actions at the end.
set -euo pipefail
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
script=${RAMET_DOCKER:-}
unset RAMET_DOCKER LD_PRELOAD DOCKER_HOST DOCKER_CONTEXT

# The storage is left out of diffs, merges and layers, so the log is kept there too.
storage=/var/lib/docker
log=$storage/dockerd.log
loaded=$storage/images-loaded
# A template's images are in this directory, which is part of its files.
saved=/var/lib/ramet/docker

fail() {
  echo "$*" >&2
  exit 1
}

# mount_run keeps the daemon's sockets and locks out of the sandbox's files, where they would outlast it.
mount_run() {
  if mountpoint --quiet /run; then
    return
  fi
  local kept
  kept=$(mktemp -d -p /dev/shm)
  cp -ax /run/. "$kept"
  mount -t tmpfs -o mode=755 run /run
  cp -a "$kept/." /run
  rm -r "$kept"
  printf %s "$script" >/run/ramet-docker
  chmod 755 /run/ramet-docker
}

# is_configured reports whether daemon.json has a setting. dockerd refuses to get one from a flag as well.
is_configured() {
  grep -qs "\"$1\"" /etc/docker/daemon.json
}

# load_firewall is for a microVM, whose kernel loads other modules when they are first used, but not these.
load_firewall() {
  [ -e /proc/net/ip_tables_names ] || modprobe --all ip_tables ip6_tables
}

start_daemon() {
  local flags=() daemon
  # Containers count against the limits of the sandbox's commands.
  is_configured cgroup-parent || flags+=(--cgroup-parent /commands/docker)
  # This is host.internal. Docker itself asks no TLS of a registry on a loopback address.
  is_configured insecure-registries || flags+=(--insecure-registry 192.0.0.1/32)
  mount_run
  load_firewall
  mkdir -p $storage
  setsid dockerd "${flags[@]}" </dev/null >$log 2>&1 &
  daemon=$!
  until [ -S /run/docker.sock ] && docker version >/dev/null 2>&1; do
    kill -0 $daemon 2>/dev/null || fail "dockerd has ended: $(tail -n 10 $log)"
    sleep 0.05
  done
  disown $daemon
}

stop_daemon() {
  local daemon
  daemon=$(cat /run/docker.pid 2>/dev/null) || return 0
  kill "$daemon" 2>/dev/null || return 0
  while kill -0 "$daemon" 2>/dev/null; do
    sleep 0.05
  done
}

# load_images leaves no program running, and nothing that two sandboxes must not share.
load_images() {
  if [ -e $loaded ] || [ ! -e $saved/images.tar ]; then
    return
  fi
  start_daemon
  docker load --quiet --input $saved/images.tar
  stop_daemon
  # An archive drops the names of the form IMAGE@DIGEST, which this file has.
  if [ -e $saved/repositories.json ]; then
    cp $saved/repositories.json $storage/image/*/
  fi
  rm -rf $storage/{engine-id,network,buildkit}
  touch $loaded
  sync
}

save_images() {
  local images names
  images=$(docker images --format '{{if eq .Repository "<none>"}}{{else if eq .Tag "<none>"}}{{.ID}}{{else}}{{.Repository}}:{{.Tag}}{{end}}')
  [ -n "$images" ] || fail "the Compose file has no service to run"
  rm -rf $saved
  mkdir -p $saved
  # shellcheck disable=SC2086 # It is a list.
  docker save --output $saved/images.tar $images
  stop_daemon
  for names in "$storage"/image/*/repositories.json; do
    [ ! -e "$names" ] || cp "$names" $saved
  done
}

compose() {
  docker compose --ansi never "${files[@]}" "$@"
}

# build_stack has Compose create the containers, since it then pulls exactly the images that it would for a start.
build_stack() {
  compose --progress plain build "${build_arguments[@]}"
  compose create --no-build --quiet-pull
}

# start_stack does without --wait, which fails when a one-off container ends, even if that has succeeded.
start_stack() {
  local containers states
  compose --progress quiet up --detach --no-build --no-recreate --pull never
  containers=$(compose ps --all --quiet)
  while [ -n "$containers" ]; do
    sleep 0.25
    # shellcheck disable=SC2086 # It is a list.
    states=$(docker inspect --format '{{slice .Name 1}} {{.State.Status}} {{.State.ExitCode}} {{with .State.Health}}{{.Status}}{{end}}' $containers)
    are_ready <<<"$states" && return
  done
  return 0
}

# are_ready reads a line for each container, and fails the script if one will never be ready.
are_ready() {
  local name status code health waiting=0
  while read -r name status code health; do
    case $status/$code/$health in
    exited/0/* | running/*/healthy | running/*/) ;;
    exited/*) fail "the container $name has ended with code $code" ;;
    running/*/unhealthy) fail "the container $name is unhealthy" ;;
    *) waiting=1 ;;
    esac
  done
  return $waiting
}

# report_stack prints each container's state, and the logs of those that are not well.
report_stack() {
  local name status
  compose ps --all --format '{{.Name}} {{.Status}}' | while read -r name status; do
    echo "$name: $status"
    case $status in
    Up*'(healthy)' | 'Exited (0)'*) continue ;;
    esac
    {
      docker logs --tail 20 "$name" 2>&1 | tail -c 1500
      docker inspect --format '{{with .State.Health}}{{range .Log}}health check: code {{.ExitCode}} {{printf "%.200q\n" .Output}}{{end}}{{end}}' "$name" | tail -n 2
    } | sed '/^$/d; s/^/  | /'
  done
}

action=${1:-}
files=()
build_arguments=()
for option in "${@:2}"; do
  case $option in
  --file=*) files+=("$option") ;;
  *) build_arguments+=("$option") ;;
  esac
done

case $action in
start) start_daemon ;;
restart) stop_daemon && start_daemon ;;
restrict) [ ! -S /run/docker.sock ] || chmod 600 /run/docker.sock ;;
load) load_images ;;
save) save_images ;;
build) build_stack ;;
up) start_stack ;;
report) report_stack ;;
*) fail "usage: sudo /run/ramet-docker restart" ;;
esac

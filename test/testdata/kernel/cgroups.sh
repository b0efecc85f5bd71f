# shellcheck shell=bash
# What the tests of cgroups run before each of their lines.
set -e
cd /sys/fs/cgroup

# within CGROUP COMMAND... runs a command in a cgroup, and prints its status.
within() {
  local status=0
  (echo $BASHPID >"$1/cgroup.procs" && exec "${@:2}") || status=$?
  echo $status
}

# take CGROUP MIB holds some memory for a moment.
take() { within "$1" dd if=/dev/zero of=/dev/null bs="$2M" count=1 status=none; }

# hold CGROUP MIB starts a process that keeps some memory, and prints its id once it has that.
hold() {
  local pid
  read -r pid < <(within "$1" python3 -c "import os, time; held = b'x' * ($2 << 20); print(os.getpid(), flush=True); time.sleep(1000)" 2>/dev/null)
  echo "$pid"
}

# count FILE KEY prints one number of a file such as memory.events.
count() { awk -v key="$2" '$1 == key { print $2 }' "$1"; }

# between LEAST BYTES MOST checks a number against two bounds in MiB.
between() {
  (($1 << 20 <= $2 && $2 <= $3 << 20)) && return
  echo "$2 bytes are not between $1 and $3 MiB" >&2
  return 1
}

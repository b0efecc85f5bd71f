#!/usr/bin/env bash
# Runs one suite in an unpacked suites.tar, and prints "passed", "failed" or "skipped" and a name for each.
export PYTHONPATH=$PWD/python PYTHONDONTWRITEBYTECODE=1 LANG=C.UTF-8
pytest() {
  python3 -m pytest -c /dev/null --rootdir . -p no:cacheprovider --timeout 60 -v --tb=short "$@" 2>&1 </dev/null | tee >(cat >&2) |
    sed -En 's/^([^ ]+::.*[^ ]) (PASSED|FAILED|SKIPPED|ERROR|XFAIL|XPASS)( .*)?$/\L\2\E \1/p'
}
# Runs one module of CPython's tests in a directory of its own.
unittests() {
  local directory
  directory=$(mktemp --directory)
  cd "$directory" || exit
  PYTHONPATH=$HOME/cpython TMPDIR=$directory timeout --signal KILL 600 python3 "$HOME/cpython/unittests.py" "test_$1" </dev/null
}
export -f unittests
# Runs a few modules at once, since many of their tests only wait.
cpython() {
  unset PYTHONDONTWRITEBYTECODE
  ulimit -n 2048 # Some tests try every possible descriptor.
  # shellcheck disable=SC2016
  printf '%s\n' "$@" | xargs --max-procs 3 --max-args 1 bash -c 'unittests "$0"'
}
# Runs one of bubblewrap's scripts. A test's number is part of its name, since some names repeat.
bubblewrap() {
  PATH=$HOME/bubblewrap/bin:$PATH PYTHONPATH=$HOME/bubblewrap/python BWRAP_MUST_WORK=1 timeout --signal KILL 600 "$1" "$HOME/bubblewrap/tests/$2" </dev/null | tee >(cat >&2) |
    sed -En "s|^ok ([0-9]*)[- ]*(.*[^ ])? *# SKIP.*|skipped $2::\2::\1|p; s|^ok ([0-9]*)[- ]*(.*)|passed $2::\2::\1|p; s|^not ok ([0-9]*)[- ]*(.*)|failed $2::\2::\1|p"
}
case $1 in
bubblewrap)
  for script in test-run.sh test-specifying-pidns.sh test-specifying-userns.sh; do bubblewrap bash $script; done
  for script in test-sandbox.py test-seccomp.py; do bubblewrap python3 $script; done
  ;;
cpython-files) cpython os posix shutil pathlib tempfile fcntl mmap file fileio stat glob posixpath ;;
cpython-sockets) cpython socket selectors select poll epoll socketserver asyncio.test_sendfile asyncio.test_sock_lowlevel ;;
cpython-processes) cpython signal subprocess eintr file_eintr pty openpty ioctl readline resource time wait3 wait4 fork1 popen ;;
terminal) python3 terminal.py 500 ;;
psutil) cd python/psutil/tests && pytest --ignore test_memleaks.py . ;; # Those only repeat the other calls, for minutes.
watchdog | pexpect) cd "$1" && pytest tests ;;
*)
  cd "node_modules/$1" || exit
  for file in test/*.test.js; do
    TAP_TIMEOUT=120 node "$file" 2>&1 </dev/null | tee >(cat >&2) | sed -En "s| # .*||; s| \{$||; s|^ok [0-9]+ - |passed $file::|p; s|^not ok [0-9]+ - |failed $file::|p"
  done
  ;;
esac

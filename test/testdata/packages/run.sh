#!/usr/bin/env bash
# Runs one package's tests in an unpacked suites.tar, and prints "passed", "failed" or "skipped" and a name for each.
export PYTHONPATH=$PWD/python PYTHONDONTWRITEBYTECODE=1 LANG=C.UTF-8
pytest() {
  python3 -m pytest -c /dev/null --rootdir . -p no:cacheprovider --timeout 60 -v --tb=short "$@" 2>&1 </dev/null | tee >(cat >&2) |
    sed -En 's/^([^ ]+::.*[^ ]) (PASSED|FAILED|SKIPPED|ERROR|XFAIL|XPASS)( .*)?$/\L\2\E \1/p'
}
case $1 in
psutil) cd python/psutil/tests && pytest --ignore test_memleaks.py . ;; # Those only repeat the other calls, for minutes.
watchdog | pexpect) cd "$1" && pytest tests ;;
*)
  cd "node_modules/$1" || exit
  for file in test/*.test.js; do
    TAP_TIMEOUT=120 node "$file" 2>&1 </dev/null | tee >(cat >&2) | sed -En "s| # .*||; s| \{$||; s|^ok [0-9]+ - |passed $file::|p; s|^not ok [0-9]+ - |failed $file::|p"
  done
  ;;
esac

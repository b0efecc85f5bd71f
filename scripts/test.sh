#!/usr/bin/env bash
# Runs all Go tests, with these flags. Those in test/ wait for half of their time, so they run as two halves at once.
set -euo pipefail
half='^Test[A-F]'
mapfile -t units < <(go list ./... | grep -v '^ramet/test$')
go test "$@" "${units[@]}"
go test "$@" -run '^$' ./test # Compiles them, and builds the base template, once for both.
go test "$@" -run "$half" ./test &
status=0
go test "$@" -skip "$half" ./test || status=$?
wait $! && exit "$status"

#!/usr/bin/env bash
# Runs go test, and fails unless the tests cover enough of the statements of each of some packages.
# Arguments: the least percentage, those packages with spaces between them, and then the arguments of go test.
set -euo pipefail
least=$1
covered=$2
shift 2
profile=$(mktemp)
trap 'rm -f "$profile"' EXIT

# The figure that go test prints is for one package's tests alone, and would only mislead.
go test -coverpkg "${covered// /,}" -coverprofile "$profile" "$@" | sed -u -e 's/\tcoverage: .*//' -e '/^coverage: /d'

# A line of the profile is a block, its number of statements, and how often it ran. Each test binary lists the block anew.
awk -v least="$least" -v covered="$covered" '
  NR > 1 {
    statements[$1] = $2
    runs[$1] += $3
  }
  END {
    for (block in statements) {
      package = block
      sub("/[^/]*$", "", package)
      total[package] += statements[block]
      if (runs[block] > 0) reached[package] += statements[block]
    }
    count = split(covered, packages, " ")
    for (i = 1; i <= count; i++) {
      package = packages[i]
      percent = total[package] ? 100 * reached[package] / total[package] : 0
      if (percent < least) failed = 1
      printf "%s\t%s\t%.1f%% of statements, and %d%% are needed\n", percent < least ? "FAIL" : "ok  ", package, percent, least
    }
    exit failed
  }' "$profile"

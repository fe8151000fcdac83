#!/usr/bin/env bash
# Tokenizes a small sample and shows the result, after setting up .venv if need be.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

step() {
  printf '\n$ %s\n' "$*"
  "$@"
}

prepare
step tokshard run jobs/quickstart.toml
step tokshard show out/quickstart --row 0
printf '\nThe output is in out/quickstart. To go on: source .venv/bin/activate; tokshard --help\n'

#!/usr/bin/env bash
# Runs the benchmark, after setting up .venv if need be. For its arguments: scripts/benchmark.sh -h
set -euo pipefail
caller=$PWD
source "$(dirname "$0")/environment.sh"

prepare test
root=$PWD
cd "$caller"
exec python "$root/scripts/benchmark" "$@"

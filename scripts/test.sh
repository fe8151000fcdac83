#!/usr/bin/env bash
# Runs the tests, after setting up .venv if need be. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

prepare test
exec python -m pytest --numprocesses auto --dist worksteal "$@"

#!/usr/bin/env bash
# Runs the tests, after setting up .venv if need be. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

prepare "test${CI:+,trainers}"
prepare_tokenizers_1
exec python -m pytest --numprocesses auto --dist worksteal "$@"

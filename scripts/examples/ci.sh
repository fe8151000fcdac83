#!/usr/bin/env bash
# A CI step that fails on any warning, such as text that is cut or unknown, and on any damage.
#
#   ci.sh OUTPUT JOB.toml [FLAG]...
#
# Cache OUTPUT between builds, with its .state folder, and only changed inputs are tokenized.
# Stdout is two JSON lines: the run's summary and the verdict of `verify`.
set -euo pipefail

output=$1
shift

tokshard run --output "$output" --prune --strict --json "$@"
tokshard verify "$output" --sample 200 --strict --json

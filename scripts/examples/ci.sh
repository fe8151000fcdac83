#!/usr/bin/env bash
# A CI step that fails unless the tokenizer fits the corpus and the output is sound.
#
#   ci.sh OUTPUT JOB.toml [FLAG]...
#
# Cache OUTPUT between builds, with its .state folder, and only changed inputs are tokenized.
# Stdout is two JSON lines: the run's summary and the verdict of `verify`.
set -euo pipefail

output=$1
shift

tokshard run --output "$output" --prune --json \
  --max-unknown-rate 0.001 --max-truncated-rate 0.05 "$@"
tokshard verify "$output" --sample 200 --json

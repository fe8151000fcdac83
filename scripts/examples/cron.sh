#!/usr/bin/env bash
# Keeps a training set up to date from cron, which mails whatever it prints: warnings and errors.
#
#   0 * * * *  PATH=/opt/tokshard/.venv/bin:/usr/bin:/bin /opt/tokshard/scripts/examples/cron.sh /srv/jobs/sets.toml
#
# It needs no flock and no marker file. The arguments are those of `tokshard build`, with the file
# first, or else those of `tokshard run`.
set -uo pipefail

command=run
grep -qsE '^\s*\[(run|mix)\.' "${1-}" && command=build
messages=$(tokshard "$command" --quiet --time-limit 50m "$@" 2>&1)
code=$?

# 75: an earlier run is still at work, or time ran out. Either way the next run carries on.
if ((code == 75)); then
  messages=$(grep '^warning: ' <<<"$messages")
  code=0
fi
if [[ -n $messages ]]; then
  echo "$messages" >&2
fi
exit "$code"

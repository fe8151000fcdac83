#!/usr/bin/env bash
# Builds the kernel as for a processor that it does not know: by clang, with no vector code, and with
# an unsigned char. Then runs its tests on that build. Everything is kept in build/portable.
#
#   scripts/check_portable.sh                                   the tests
#   scripts/check_portable.sh CORPUS.parquet... -t TOKENIZER... its speed, beside the usual build's
set -euo pipefail
caller=$PWD
source "$(dirname "$0")/environment.sh"
source scripts/other_build.sh

prepare test
prepare_tokenizers_1
compiler=${TOKSHARD_CLANG:-clang++}
command -v "$compiler" >/dev/null ||
  fail "$compiler is missing. On Debian, install clang; or name another in TOKSHARD_CLANG."

root=$PWD
echo "Compiling the portable kernel." >&2
CXX=$compiler build_in build/portable --config-settings cmake.define.TOKSHARD_PORTABLE=ON
python=$root/build/portable/venv/bin/python

(($# > 0)) || exec "$python" -m pytest --quiet tests/engine tests/shaping tests/output/formats
cd "$caller"
exec python "$root/scripts/benchmark/builds.py" "$python" "$@"

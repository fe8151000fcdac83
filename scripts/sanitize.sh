#!/usr/bin/env bash
# Builds the kernel with AddressSanitizer and UBSan, then runs its tests and the fuzzer on it.
# Needs Linux and g++. Everything is kept in build/sanitize.
#
#   scripts/sanitize.sh [FUZZER'S ARGUMENTS]   every test that reaches the kernel, and 5,000 cases
#   scripts/sanitize.sh --quick                the tests that press hardest on its bounds, for CI
set -euo pipefail
source "$(dirname "$0")/environment.sh"
source scripts/other_build.sh

tests=(tests/engine tests/shaping tests/output/formats tests/base)
if [[ ${1:-} == --quick ]]; then
  tests=(tests/engine/test_{tokenizer,random_pipelines,utf8}.py tests/output/formats/test_parquet.py
    -k "not (every_character or distinct_words or pipelines[1] or pipelines[2] or pipelines[3])")
  set -- --cases 150
fi

prepare test
prepare_tokenizers_1
export CXX=${CXX:-g++}
runtime=$("$CXX" -print-file-name=libasan.so)
[[ -f $runtime ]] || fail "$CXX has no libasan.so. Name a GCC that has it in CXX."

home=${TOKSHARD_SANITIZE_HOME:-build/sanitize}
echo "Compiling the kernel with the sanitizers." >&2
build_in "$home" --config-settings cmake.define.TOKSHARD_SANITIZE=ON \
  --config-settings install.strip=false

# Python is not built with the runtime, which has to load first and see C++ exceptions thrown.
# The interpreter frees little at exit, so leak reports would be noise. A report goes to a file,
# since pytest's capture would lose it when the process dies.
sanitized() {
  rm -f "$home"/report.*
  LD_PRELOAD="$runtime $("$CXX" -print-file-name=libstdc++.so)" PYTHONMALLOC=malloc \
    ASAN_OPTIONS="detect_leaks=0 log_path=$home/report" \
    UBSAN_OPTIONS="print_stacktrace=1 log_path=$home/report" "$home/venv/bin/python" "$@" || {
    find "$home" -maxdepth 1 -name 'report.*' -exec cat {} + >&2
    fail "this failed under the sanitizers: python $*"
  }
}

sanitized -m pytest --quiet "${tests[@]}"
sanitized scripts/fuzz.py "$@"

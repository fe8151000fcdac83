#!/usr/bin/env bash
# Builds the kernel with AddressSanitizer and UBSan, then runs its tests and the fuzzer on it.
# Needs Linux and g++. Everything is kept in build/sanitize. Arguments go to scripts/fuzz.py.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

home=${TOKSHARD_SANITIZE_HOME:-build/sanitize}
export CXX=${CXX:-g++}
runtime=$("$CXX" -print-file-name=libasan.so)
[[ -f $runtime ]] || fail "$CXX has no libasan.so. Name a GCC that has it in CXX."

[[ -x $home/venv/bin/python ]] || "$(find_python)" -m venv "$home/venv"
python=$home/venv/bin/python
echo "Compiling the kernel with the sanitizers. This takes a few minutes." >&2
"$python" -m pip install --quiet --no-compile --disable-pip-version-check ".[test]" \
  --config-settings cmake.define.TOKSHARD_SANITIZE=ON \
  --config-settings build-dir="$home/cmake" \
  --config-settings install.strip=false \
  --config-settings wheel.py-api=

# Python is not built with the runtime, which has to load first and see C++ exceptions thrown.
# The interpreter frees little at exit, so leak reports would be noise.
sanitized() {
  LD_PRELOAD="$runtime $("$CXX" -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc \
    "$python" "$@"
}

# A report goes to file descriptor 2 as the process dies, so pytest must not capture that.
sanitized -m pytest --quiet --capture=sys tests/engine tests/shaping tests/sinks
sanitized scripts/fuzz.py "$@"

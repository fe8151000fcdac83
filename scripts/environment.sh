# Sourced by the other scripts. `prepare EXTRAS` leaves the shell in the project's root with .venv
# active and the project installed in it. It builds again only if the kernel or the build changed.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

fail() {
  echo "error: $*" >&2
  exit 1
}

find_python() {
  local candidate
  for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  fail "tokshard needs Python 3.11 or newer. Install one, or name it in PYTHON."
}

# Of the Python sources only the names count: the install is editable, but lists the modules.
build_checksum() {
  {
    find pyproject.toml CMakeLists.txt pipeline/kernel -type f -exec cksum {} +
    find pipeline/tokshard -name "*.py"
  } | sort | cksum
}

prepare() {
  local extras=${1:-} python
  # A virtual environment holds absolute paths, so one that was moved or copied is made anew.
  if [[ $(cat .venv/home 2>/dev/null) != "$(pwd -P)" ]] || ! .venv/bin/python -c '' 2>/dev/null; then
    python=$(find_python)
    "$python" -m venv --clear .venv || fail "cannot make .venv. On Debian, install python3-venv."
    pwd -P >.venv/home
  fi
  export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"
  # The install compiles no bytecode, so each of the tests' many processes would do it again.
  unset PYTHONDONTWRITEBYTECODE

  # A match on the start of the line lets an install with more extras stand for this one.
  local wanted
  wanted="$(build_checksum) $extras"
  if ! grep -qsF "$wanted" .venv/built; then
    command -v "${CXX:-c++}" >/dev/null || command -v g++ >/dev/null ||
      fail "tokshard needs a C++20 compiler. Install g++ or clang++, or name it in CXX."
    echo "Installing into .venv and compiling the kernel. This takes a few minutes." >&2
    rm -f .venv/built
    python -m pip install --quiet --no-compile --disable-pip-version-check \
      --editable ".${extras:+[$extras]}" >&2
    echo "$wanted" >.venv/built
  fi
}

# tokenizers 1.0.1 cannot stand beside 0.23.3, so the tests run it in processes of its own.
prepare_tokenizers_1() {
  [[ -d build/tokenizers-1/tokenizers-1.0.1.dist-info ]] ||
    python -m pip install --quiet --disable-pip-version-check --no-deps --upgrade \
      --target build/tokenizers-1 tokenizers==1.0.1 >&2
}

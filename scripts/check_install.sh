#!/usr/bin/env bash
# Installs the last commit outside the checkout in each way that users do, and runs the commands.
# Arguments choose among: wheel sdist git. Each compiles the kernel, so allow a few minutes.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

checkout=$PWD
python=$(find_python)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

git clone --quiet "$checkout" source
cp -R source/jobs source/configs .
"$python" -m venv venv
pip=(venv/bin/python -m pip --quiet --disable-pip-version-check)
"${pip[@]}" install build
venv/bin/python -m build --sdist --outdir dist source >build.log 2>&1 || fail "$(cat build.log)"
rm -rf source

(($#)) || set -- wheel sdist git
for way in "$@"; do
  case $way in
    wheel)
      "${pip[@]}" wheel --no-deps --no-cache-dir --wheel-dir dist dist/*.tar.gz
      package=$(ls dist/*-abi3-*.whl)
      ;;
    sdist) package=$(ls dist/*.tar.gz) ;;
    git) package="git+$(venv/bin/python -c \
      'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$checkout")" ;;
    *) fail "there is no way called '$way'. Choose from wheel, sdist and git." ;;
  esac
  echo "== $package"
  "${pip[@]}" install "$package"
  venv/bin/tokshard --version
  TOKSHARD_CACHE="$work/cache-$way" \
    venv/bin/tokshard run jobs/quickstart.toml --output "out-$way" --workers 2 --shard-size 2kB
  venv/bin/tokshard verify "out-$way"
  venv/bin/tokshard run jobs/chat.toml --output "chat-$way"
  venv/bin/tokshard mix "out-$way" --output "set-$way" --eos "[EOS]" --pack concat --max-length 64
  venv/bin/tokshard verify "set-$way" --sample 5
  venv/bin/tokshard build jobs/sets.toml --output "sets-$way"
  venv/bin/tokshard verify "sets-$way/main"
  venv/bin/tokshard report "sets-$way/main" -o "report-$way.html"
  grep -q '<svg' "report-$way.html" || fail "the report has no plot."
  venv/bin/tokshard decode "sets-$way/main" >"text-$way.jsonl"
  grep -q '"text"' "text-$way.jsonl" || fail "decode gave no text."
  venv/bin/tokshard count jobs/quickstart.toml --by topic
  venv/bin/python -c '
from importlib.resources import files
for name in ("py.typed", "_engine.pyi", "_columns.pyi"):
    assert (files("tokshard") / name).is_file(), f"{name} is not installed"'
  "${pip[@]}" uninstall --yes tokshard
done
echo "Installed and ran from: $*"

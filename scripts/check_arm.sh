#!/usr/bin/env bash
# Cross-compiles the kernel for 64-bit Arm, and runs its equality tests in an emulator. That shows
# that the NEON code is right, and nothing about its speed. Everything is kept in build/arm.
#
#   scripts/check_arm.sh [PYTEST'S ARGUMENTS]
#
# Needs Debian or Ubuntu, with g++-aarch64-linux-gnu, qemu-user, cmake and python3-venv.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

for program in aarch64-linux-gnu-g++ qemu-aarch64 cmake apt-get; do
  command -v $program >/dev/null ||
    fail "$program is missing. On Debian, install g++-aarch64-linux-gnu, qemu-user and cmake."
done
home=$PWD/build/arm
root=$home/root packages=$home/packages

# The system's Python, as built for Arm, is unpacked into $root. apt keeps its lists in $home, so it
# needs no root rights and changes nothing in the system.
unpack_python() {
  mkdir -p "$home"/apt/{lists,archives}/partial
  touch "$home/apt/status"
  local package apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$home/apt" -o Dir::State::status="$home/apt/status" -o Dir::Cache="$home/apt"
    -o Debug::NoLocking=true)
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$home"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
}

install_packages() {
  /usr/bin/python3 -m venv --clear "$home/venv"
  "$home/venv/bin/pip" install --quiet --disable-pip-version-check 'nanobind>=3.1,<4'
  /usr/bin/python3 -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' |
    "$home/venv/bin/pip" install --quiet --disable-pip-version-check --upgrade \
      --target "$packages" --only-binary :all: --platform manylinux2014_aarch64 \
      --platform manylinux_2_28_aarch64 --requirement /dev/stdin \
      hypothesis pytest tokenizers==0.23.3
}

if [[ ! -e $home/installed ]]; then
  echo "Fetching Python and its packages for Arm." >&2
  unpack_python
  install_packages
  touch "$home/installed"
fi

# This script stands for the interpreter, so that a process that Python starts is emulated too.
cat >"$home/python" <<END
#!/bin/sh
PYTHONHOME="$root/usr" PYTHONPATH="$home/project:$packages" \\
  exec qemu-aarch64 -L "$root" -0 "$home/python" "$root/usr/bin/python3" "\$@"
END
chmod +x "$home/python"

echo "Compiling the kernel for Arm." >&2
headers=$(echo "$root"/usr/include/python3.*)
cmake -S . -B "$home/cmake" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
  -DCMAKE_CROSSCOMPILING_EMULATOR=env -DPython_EXECUTABLE="$home/python" \
  -DPython_INCLUDE_DIR="$headers" \
  -Dnanobind_DIR="$("$home/venv/bin/python" -m nanobind --cmake_dir)"
cmake --build "$home/cmake"
rm -rf "$home/project"
mkdir "$home/project"
cp -r pipeline/tokshard "$home/project"
rm -f "$home"/project/tokshard/*.so
cmake --install "$home/cmake" --prefix "$home/project"

(($# > 0)) || set -- tests/engine/test_{tokenizer,random_pipelines,utf8}.py
exec "$home/python" -m pytest --quiet "$@"

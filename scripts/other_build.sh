# Sourced by the scripts that test another build of the kernel, after environment.sh.

# `build_in FOLDER [PIP'S ARGUMENTS]` installs the project in FOLDER/venv. That environment takes
# every other package from .venv, which must be prepared, so none is downloaded again.
build_in() {
  local home=$1 packages='import sysconfig; print(sysconfig.get_path("purelib"))'
  shift
  .venv/bin/python -m venv --clear --without-pip "$home/venv"
  .venv/bin/python -c "$packages" >"$("$home/venv/bin/python" -c "$packages")/borrowed.pth"
  "$home/venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps \
    --ignore-installed . --config-settings build-dir="$home/cmake" "$@"
}

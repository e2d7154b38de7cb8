# shellcheck shell=bash
# Sourced by examples/demo, tests/run and .ci/run: installs what is missing, and builds.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${RANKSCOPE_BUILD_DIR:-$root/build}
venv=$root/.venv

say() { printf '== %s\n' "$*" >&2; }

installed() { [[ $(dpkg-query -W -f='${db:Status-Status}' "$1" 2>&1) == installed ]]; }

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@" >&2
}

# Debian starts the servers that it installs. The tests start their own, so stop the new ones.
stop_new_services() {
  [[ -d /run/systemd/system ]] || return 0
  if [[ " $* " == *" prometheus "* ]]; then as_root systemctl disable --now prometheus; fi
  if [[ " $* " == *" lttng-tools "* ]]; then as_root systemctl disable --now lttng-sessiond; fi
}

# need_packages NAME...: installs those that are missing, or names them and fails.
# A name that ends in ? is left out where the system does not have it or cannot install it.
need_packages() {
  if [[ -z $(command -v dpkg-query) ]]; then
    say "this is not Debian or Ubuntu; going on as if you have the like of: ${*%\?}"
    return
  fi
  local name needed=() wanted=() offered=()
  for name; do
    installed "${name%\?}" && continue
    if [[ $name == *\? ]]; then wanted+=("${name%\?}"); else needed+=("$name"); fi
  done
  ((${#needed[@]} + ${#wanted[@]})) || return 0

  say "installing ${needed[*]} ${wanted[*]}"
  if apt_get update || ((EUID == 0)); then
    for name in "${wanted[@]}"; do
      if [[ $(apt-cache policy "$name") =~ Candidate:\ [0-9] ]]; then offered+=("$name"); fi
    done
    if apt_get install -y --no-install-recommends "${needed[@]}" "${offered[@]}"; then
      stop_new_services "${needed[@]}" "${offered[@]}" || say "could not stop the new services"
      return
    fi
  fi
  if ((${#needed[@]})); then
    say "could not install them. As root, run: apt-get install ${needed[*]} ${offered[*]}"
    exit 1
  fi
  say "going on without ${wanted[*]}"
}

need_build_tools() {
  # Before Debian 12 and Ubuntu 23.04, libzmq3-dev itself holds cppzmq.
  local cppzmq='cppzmq-dev?'
  [[ -e /usr/include/zmq.hpp ]] && cppzmq=libzmq3-dev
  need_packages cmake g++ libfmt-dev libzmq3-dev ninja-build nlohmann-json3-dev python3-venv \
    "$cppzmq" "$@"
}

# need_python [EXTRAS]: a virtual environment in the checkout, with the package in it, on the PATH.
need_python() {
  local stamp=$venv/installed-${1:-base}
  if ! cmp -s "$root/python/pyproject.toml" "$stamp"; then
    say "installing the Python package into $venv"
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    if ! "$venv/bin/pip" install --quiet --editable "$root/python${1:+[$1]}" >&2; then
      say "could not install the packages that python/pyproject.toml lists (Python 3.10 or later)"
      exit 1
    fi
    cp "$root/python/pyproject.toml" "$stamp"
  fi
  export PATH=$venv/bin:$PATH
}

# configure FOLDER [OPTION...]
configure() {
  local generator=(-G Ninja)
  [[ -e $1/CMakeCache.txt ]] && generator=()
  cmake -S "$root" -B "$@" "${generator[@]}" >&2
}

# compile FOLDER [TARGET...]
compile() {
  cmake --build "$1" --parallel "$(nproc)" ${2:+--target} "${@:2}" >&2
}

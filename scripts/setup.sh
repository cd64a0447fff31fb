#!/usr/bin/env bash
# Installs what a build needs: system packages, and .venv with PyTorch. It changes nothing that is already there.
#
#   setup.sh            the above
#   setup.sh download   puts the system libraries in .offline/, for a machine with no network
#   setup.sh test-tools installs the programs without which a few tests are skipped
set -euo pipefail
cd "$(dirname "$0")/.."

libraries=(libsndfile1-dev libmpg123-dev libsoxr-dev libkissfft-dev libutf8proc-dev zlib1g-dev nlohmann-json3-dev
  libgtest-dev libgmock-dev)
tools=(g++ ccache espeak-ng python3-dev python3-venv)
python=${PYTHON:-python3}

download_libraries() {
  local with_dependencies
  # Not the C and C++ runtimes, which every machine has in a version of its own.
  with_dependencies=$(apt-cache depends --recurse --important --installed "${libraries[@]}" |
    grep -E '^(lib|nlohmann|zlib)' | grep -Ev '^lib(c6|c-|crypt|gcc|gomp|stdc)' | grep -Ev -- '-dev$' | sort -u)
  rm -rf .offline
  mkdir .offline
  # shellcheck disable=SC2086
  (cd .offline && apt-get download "${libraries[@]}" libsndfile1-dev libsndfile1 $with_dependencies)
}

unpack_libraries() {
  [ -d build/offline ] && return
  mkdir -p build/offline
  for package in .offline/*.deb; do dpkg -x "$package" build/offline; done
}

install_system_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. The build needs the equivalents of: ${libraries[*]} ${tools[*]}"
    return
  fi
  local missing=() as_root=()
  for package in "${libraries[@]}" "${tools[@]}"; do
    # Newer releases provide some of these under another name.
    dpkg-query -W -f '${db:Status-Status} ${Package}, ${Provides},\n' | grep -E "^installed .*\b${package//+/\\+}[ ,]" >/dev/null ||
      missing+=("$package")
  done
  [ ${#missing[@]} -eq 0 ] && return
  if [ "$(id -u)" -ne 0 ]; then
    if ! sudo -n true 2>/dev/null; then
      printf 'Some system packages are missing. Run this, then make again:\n\n  sudo apt-get update && sudo apt-get install -y %s\n\n' "${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

make_environment() {
  if [ ! -x .venv/bin/python ]; then
    # The PyTorch that the user already has, with the packages beside it.
    local torch_site
    torch_site=$("$python" -c 'import importlib.util as u, pathlib as p; s = u.find_spec("torch"); print(p.Path(s.origin).parents[1] if s else "")')
    if [ -d "$torch_site/pip" ]; then "$python" -m venv --without-pip .venv; else "$python" -m venv .venv; fi
    if [ -n "$torch_site" ]; then
      echo "$torch_site" >"$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/installed-torch.pth"
    fi
  fi
  echo "Installing Python packages into .venv; PyTorch, if it is not there yet, is a large download."
  .venv/bin/python -m pip install --quiet --no-compile -r requirements/build.txt
}

if [ "${1:-}" = download ]; then
  install_system_packages
  download_libraries
  exit
fi
if [ "${1:-}" = test-tools ]; then
  tools+=(chromium iproute2)
  install_system_packages
  exit
fi
if [ -d .offline ] && [ -n "${OFFLINE:-}" ]; then unpack_libraries; else install_system_packages; fi
make_environment

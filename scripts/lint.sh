#!/usr/bin/env bash
# Checks all code, tests included. `lint.sh format` rewrites the layout instead.
set -euo pipefail
cd "$(dirname "$0")/.."

sources() { git ls-files --cached --others --exclude-standard -z "$@"; }

if [ "${1:-}" = format ]; then
  sources '*.cpp' '*.h' '*.cu' | xargs -0 clang-format -i
  ruff check --fix --quiet --select I
  ruff format --quiet
  exit
fi

sources '*.cpp' '*.h' '*.cu' | xargs -0 clang-format --dry-run --Werror
ruff check
ruff format --check --quiet
mypy

# clang-tidy cannot read GCC's precompiled headers, so it gets commands without them. It reads the kernels through
# the files that run them on the CPU; it cannot parse CUDA's own headers.
cmake -S . -B build/lint -G Ninja -DVOXFIT_TESTS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
  -DPython_EXECUTABLE="$(command -v python)" >/dev/null
skipped=()
grep -q /memory/card.cpp build/lint/compile_commands.json || skipped=(':!:*/memory/card.cpp')
sources '*.cpp' "${skipped[@]}" |
  xargs -0 -n 4 -P "$(nproc)" clang-tidy -p build/lint --quiet --extra-arg="-idirafter$(g++ -print-file-name=include)" \
    --extra-arg=-Wno-unknown-warning-option 2>&1 | { grep -Ev ' generated\.$|Processing file' || true; }

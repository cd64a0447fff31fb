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
skipped=':!:*/memory/card.cpp'
if grep -q /memory/card.cpp build/lint/compile_commands.json; then skipped=':!:*/memory/no_card.cpp'; fi

# Most of its time goes into LibTorch's headers, so it reads each folder of the library and of its tests as one file.
# Names that are private to a file must therefore differ within a folder.
tidy() {
  local first=$1
  shift
  clang-tidy -p build/lint --quiet --extra-arg="-idirafter$(g++ -print-file-name=include)" \
    --extra-arg=-Wno-unknown-warning-option "${@/#/--extra-arg=-include$PWD/}" "$first"
}
export -f tidy
sources '*.cpp' "$skipped" | tr '\0' '\n' |
  awk '{ unit = $0; if ($0 ~ "^(src/voxfit|tests/cpp)/.*/") sub("/[^/]*$", "", unit); files[unit] = files[unit] " " $0 }
       END { for (unit in files) print files[unit] }' |
  xargs -L 1 -P "$(nproc)" bash -c 'tidy "$@"' tidy 2>&1 | { grep -Ev ' generated\.$|Processing file' || true; }

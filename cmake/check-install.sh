#!/bin/sh
# Installs the C++ package, moves it, then builds and runs the example against it.
#   cmake/check-install.sh [BUILD]     BUILD is a built CMake tree; without one the core is built.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build=${1:-$work/core}
if [ $# -eq 0 ]; then
  cmake -S "$root" -B "$build"
  cmake --build "$build" --parallel "$(getconf _NPROCESSORS_ONLN)"
fi
cmake --install "$build" --component cpp --prefix "$work/installed"
mv "$work/installed" "$work/moved"
cmake -S "$root/examples/cpp" -B "$work/example" -DCMAKE_PREFIX_PATH="$work/moved" \
  -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror"
cmake --build "$work/example"
"$work/example/find_person"

#!/usr/bin/env bash
# Installs Kiln, moves the installation, and builds and runs the first example against it.
# usage: check.sh CMAKE SOURCE_FOLDER BUILD_FOLDER [OPTION FOR THE CONSUMER'S CMAKE...]
set -euo pipefail
cmake=$1 source=$2 build=$3

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$cmake" --install "$build" --prefix "$scratch/installed" >/dev/null
mv installed moved
if grep -rlF "$source/" moved --include='*.cmake'; then
  echo "the package's files above name the checkout" >&2
  exit 1
fi

mkdir consumer
cp "$source/tests/package/consumer/CMakeLists.txt" "$source/examples/first_kernels.cc" consumer
"$cmake" -S consumer -B consumer/build "-DCMAKE_PREFIX_PATH=$scratch/moved" "${@:4}"
"$cmake" --build consumer/build

KILN_DEVICE=cpu consumer/build/first_kernels | tee results
[[ $(grep -c ' ok$' results) == 4 ]]
consumer/build/first_kernels sm90 >matmul.ptx
grep -q wgmma matmul.ptx
moved/bin/kiln devices | grep cpu

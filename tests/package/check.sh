#!/usr/bin/env bash
# Builds and runs the examples outside the checkout, against a Kiln that came in one of three ways.
# usage: check.sh installed|archives|git SOURCE_FOLDER BUILD_FOLDER
set -euo pipefail
way=$1 source=$2 build=$3
readonly skipped=77

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export KILN_CACHE_DIR=$scratch/cache
cp -r "$source/tests/package/consumer" "$source/examples/exported" .
cp "$source/examples/first_kernels.cc" consumer

# usage: build_project FOLDER [CMAKE OPTION...]
build_project() {
  "$CMAKE" -S "$1" -B "$1/build" "${@:2}"
  "$CMAKE" --build "$1/build"
}

run_first_kernels() {
  KILN_DEVICE=cpu "$1" | tee results
  [[ $(grep -c ' ok$' results) == 4 ]]
  "$1" sm90 >matmul.ptx
  grep -q wgmma matmul.ptx
}

# The program and one small library are all that is shipped.
check_export() {
  local prefix=$1 runtime status=0
  build_project exported "-DCMAKE_PREFIX_PATH=$prefix"
  runtime=$(find "$prefix" -name libkiln_runtime.so.0)
  (($(wc -c <"$runtime") < 2000000))
  mkdir shipped
  cp "$runtime" exported/build/exported_saxpy shipped
  mv "$prefix" "$prefix.away"
  if LD_LIBRARY_PATH=shipped ldd shipped/exported_saxpy | grep -E 'libkiln\.|absl|LLVM|not found'; then
    echo "the exported example needs the libraries above" >&2
    exit 1
  fi
  LD_LIBRARY_PATH=shipped shipped/exported_saxpy || status=$?
  ((status == 0 || status == skipped))
  mv "$prefix.away" "$prefix"
}

check_pkg_config() {
  local libraries flags
  libraries=$(dirname "$(find "$1" -name libkiln.so)")
  export PKG_CONFIG_PATH=$libraries/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
  read -ra flags < <(pkg-config --cflags --libs kiln-kernels)
  "$CXX" -std=c++20 consumer/first_kernels.cc -o by_hand "${flags[@]}" "-Wl,-rpath,$libraries"
  run_first_kernels ./by_hand
  read -ra flags < <(pkg-config --cflags --libs kiln-runtime)
  cc exported/main.c -Iexported/build/blas.kiln exported/build/blas.kiln/blas.o "${flags[@]}"
}

check_installed() {
  "$CMAKE" --install "$build" --prefix "$scratch/installed" >/dev/null
  mv installed moved
  if grep -rlF "$source/" moved --include='*.cmake' --include='*.pc'; then
    echo "the package's files above name the checkout" >&2
    exit 1
  fi
  build_project consumer "-DCMAKE_PREFIX_PATH=$scratch/moved"
  run_first_kernels consumer/build/first_kernels
  moved/bin/kiln devices | grep cpu
  check_export "$scratch/moved"
  check_pkg_config "$scratch/moved"
}

check_archives() {
  command -v dpkg-shlibdeps >/dev/null || exit $skipped
  "$CPACK" --config "$build/CPackConfig.cmake" -B "$scratch/packed"
  dpkg-deb --field packed/kiln_*.deb Depends | grep libabsl-dev | grep 'libstdc++6'
  dpkg-deb --extract packed/kiln_*.deb root
  mkdir unpacked
  tar -xf packed/kiln-*.tar.gz -C unpacked --strip-components=1
  local prefix
  for prefix in root/usr unpacked; do
    rm -rf consumer/build
    build_project consumer "-DCMAKE_PREFIX_PATH=$scratch/$prefix"
    run_first_kernels consumer/build/first_kernels
  done
}

# This builds the last commit, not the working tree.
check_git() {
  local commit
  commit=$(git -C "$source" rev-parse HEAD) || exit $skipped
  build_project consumer "-DKILN_URL=file://$source" "-DKILN_TAG=$commit" "-DLLVM_ROOT=$LLVM_ROOT"
  run_first_kernels consumer/build/first_kernels
}

"check_$way"

#!/usr/bin/env bash
# The Dockerfile's build step. Installs the server and its libraries, except glibc, in DIRECTORY.
# Usage: build-server.sh DIRECTORY [CMAKE_ARGUMENT...]
set -euo pipefail
readonly output_directory=$1 server=build/current/bin/sparseprep toolchain=$PWD/build/toolchain

cmake --preset current -DSPARSEPREP_TESTS=OFF -DSPARSEPREP_INSTALL=OFF "${@:2}"
cmake --build build/current --target sparseprep --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

install -D --target-directory "$output_directory/bin" $server
# shellcheck disable=SC2016 # The loader expands it.
patchelf --set-rpath '$ORIGIN/../lib' "$output_directory/bin/sparseprep"
ldd $server | awk -v prefix="$toolchain/" 'index($3, prefix) == 1 { print $3 }' |
  xargs install -D --target-directory "$output_directory/lib"
# Debug information makes up most of the size of these two libraries.
strip --strip-debug "$output_directory"/lib/{libstdc++.so.6,libgcc_s.so.1}

install -D --mode 644 --target-directory "$output_directory/licenses/sparseprep" LICENSE
packages=("$toolchain"/conda-meta/*.json)
[[ ! -v CUDACXX ]] || packages+=("${CUDACXX%/bin/*}"/conda-meta/cuda-*.json)
grep --no-filename '"extracted_package_dir"' "${packages[@]}" | cut -d'"' -f4 |
  while read -r package; do
    [[ ! -d $package/info/licenses ]] ||
      cp --recursive --no-preserve=mode "$package/info/licenses" "$output_directory/licenses/${package##*/}"
  done

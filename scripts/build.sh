#!/usr/bin/env bash
# build.sh [OPTION...]: installs what is missing, and builds the program and the library, for the GPU
# if there is one. The options go to `cmake --build`.
source "$(dirname "$0")/lib/common.sh"

need_packages "${BUILD_PACKAGES[@]}"
cuda=$(cuda_mode OFF)
if [[ $cuda == OFF ]]; then say "building for the CPU alone"; fi
configure default "$cuda"
cmake --build --preset default "$@"

#!/usr/bin/env bash
# Installs what is missing and builds build/thinbit, for the GPU if there is one.
source "$(dirname "$0")/lib/common.sh"

need_packages "${BUILD_PACKAGES[@]}"
cuda=$(cuda_mode OFF)
if [[ $cuda == OFF ]]; then say "building for the CPU alone"; fi
configure default "$cuda"
cmake --build --preset default

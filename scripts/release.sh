#!/usr/bin/env bash
# Builds build/release/thinbit, with kernels for every supported GPU.
source "$(dirname "$0")/lib/common.sh"

need_packages "${BUILD_PACKAGES[@]}"
configure release ON
cmake --build --preset release

#!/usr/bin/env bash
# Builds everything, then runs the C++ tests and the end-to-end tests of the program.
source "$(dirname "$0")/lib/common.sh"

need_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
need_python_packages test
need_python_packages package
configure test "$(cuda_mode AUTO)"
cmake --build --preset test

cores=$(nproc)
ctest --preset test --parallel $((cores > 2 ? cores : 2))
"$VENV/bin/python" -m pytest

#!/usr/bin/env bash
# Runs the kernel suite with every instruction set: those of this x86-64 processor natively, and an
# old x86-64 and two Arm cores under emulation. Needs a build with the tests, and the packages
# qemu-user, g++-aarch64-linux-gnu and googletest.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly suites='*Projections.*/Cpu:Rotations.*/Cpu:Embeddings.*/Cpu:*Attend*/Cpu:*Attention*/Cpu:*Delta*/Cpu:EncoderSteps.*/Cpu'
readonly strips='StripProduct.*'
readonly arm=build/aarch64
readonly gtest=/usr/src/googletest

# check INSTRUCTIONS EXCLUDED_TESTS COMMAND...
check() {
  echo "== $1: ${*:3}"
  THINBIT_CPU=$1 "${@:3}" --gtest_brief=1 --gtest_filter="$suites:$strips-$2"
}

# Only what the suite needs, so that no library has to be installed for Arm.
build_for_arm() {
  mkdir -p $arm/include
  ln -sfn /usr/include/fmt $arm/include/fmt
  grep -v "#pragma once" cmake/precompiled.h >$arm/precompiled.h
  local sources=(
    src/base/os/{control_groups,lazy_memory,mapped_file,processors}.cpp src/base/thread_pool.cpp
    src/formats/quantize/{dequantize,random_weights}.cpp src/formats/tensor_type.cpp src/formats/types/*.cpp
    src/backend/{backend_checks,gpu_tiles/packing}.cpp src/cpu/*.cpp src/cpu/*/*.cpp
    tests/backend/{allocation_count,harness,reference_*,*_fixture,*projection_test,*attention_test,delta_net_test}.cpp
    tests/backend/strip_product_test.cpp
    tests/support/expect_error.cpp "$gtest"/googletest/src/gtest{-all,_main}.cc
  )
  # The GPU's tests are not run, so its back end may be missing from the program.
  make -s -j"$(nproc)" -f - <<MAKE
CXX = aarch64-linux-gnu-g++ -std=c++20 -O2 -DFMT_HEADER_ONLY -DTHINBIT_TEST_PROGRAM -Isrc -Itests \
  -I$arm/include -I$gtest/googletest -I$gtest/googletest/include -I$gtest/googlemock/include
$arm/backend_tests: \$(patsubst %,$arm/%.o,${sources[*]})
	\$(CXX) -static -pthread -Wl,--warn-unresolved-symbols,--no-warnings \$^ -o \$@
$arm/precompiled.h.gch:
	\$(CXX) $arm/precompiled.h -o \$@
$arm/%.o: % $arm/precompiled.h.gch
	mkdir -p \$(@D)
	\$(CXX) \$(if \$(filter %_test.cpp %.cc,\$<),-O0) -MMD -include $arm/precompiled.h -c \$< -o \$@
-include \$(patsubst %,$arm/%.d,${sources[*]})
MAKE
}

run_on() {
  case $1 in
    native)
      check baseline '' build/tests/backend_tests
      if grep -qw avx2 /proc/cpuinfo; then check avx2 '' build/tests/backend_tests; fi
      if grep -qw avx512_vnni /proc/cpuinfo; then check avx512 '' build/tests/backend_tests; fi
      ;;
    x86-64) check baseline '*Large*' qemu-x86_64 -cpu qemu64 build/tests/backend_tests ;;
    arm)
      build_for_arm
      check neon '*Large*' qemu-aarch64 -cpu neoverse-n1 $arm/backend_tests
      check baseline '*Large*' qemu-aarch64 -cpu cortex-a53 $arm/backend_tests
      ;;
    *)
      echo "usage: $0 [native] [x86-64] [arm]" >&2
      exit 2
      ;;
  esac
}

(($#)) || set -- native x86-64 arm
for machine in "$@"; do run_on "$machine"; done

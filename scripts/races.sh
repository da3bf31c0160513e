#!/usr/bin/env bash
# Runs the tests of the thread pool, the engine and the server under ThreadSanitizer.
source "$(dirname "$0")/lib/common.sh"

need_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}" "${SANITIZER_PACKAGES[@]}"
need_python_packages test
THINBIT_WERROR=OFF configure races OFF
cmake --build build/races --target thinbit base_tests engine_tests server_tests

# The tests kill their servers and discard the logs, so reports go to files of their own.
reports=$PWD/build/races/reports
rm -rf "$reports"
mkdir "$reports"
export TSAN_OPTIONS="allow_addr2line=1 log_path='$reports/process'"
failed=()
for suite in base engine server; do
  "build/races/tests/${suite}_tests" --gtest_brief=1 || failed+=("${suite}_tests")
done
# A real model takes too long at this speed.
THINBIT=build/races/thinbit "$VENV/bin/python" -m pytest tests/server \
  --ignore tests/server/test_real_clients.py || failed+=(pytest)

if [[ -n $(ls "$reports") ]]; then
  cat "$reports"/* >&2
  die "ThreadSanitizer has reports, in $reports"
fi
((${#failed[@]} == 0)) || die "there was no race, but these failed: ${failed[*]}"

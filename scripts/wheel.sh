#!/usr/bin/env bash
# wheel.sh BUILD [OUT]: makes the wheel from a folder that is built, in OUT (by default BUILD/dist),
# and prints its path. Unlike `pip wheel .`, it compiles nothing.
source "$(dirname "$0")/lib/dist.sh"

need_python_packages package
"$VENV/bin/python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$stage" \
  --config-settings cmake.source-dir=cmake/prebuilt \
  --config-settings "cmake.define.THINBIT_BUILD=$build" . >&2
publish "$stage"/*.whl

#!/usr/bin/env bash
# Builds for this machine's GPU, and leaves the wheel and the archive in build/dist.
source "$(dirname "$0")/lib/common.sh"

scripts/build.sh >&2
scripts/archive.sh build
scripts/wheel.sh build

#!/usr/bin/env bash
# Runs every fuzz target: a few seeded inputs each, or for MINUTES each. See docs/fuzzing.md.
source "$(dirname "$0")/lib/common.sh"

need_packages "${BUILD_PACKAGES[@]}" "${SANITIZER_PACKAGES[@]}"
need_python_packages test # the seeds need numpy

if [[ -n ${MINUTES:-} ]]; then
  [[ $MINUTES =~ ^[1-9][0-9]*$ ]] || die "MINUTES is '$MINUTES', but must be a whole number"
  folder=build/fuzz
  build=("-DCMAKE_CXX_FLAGS=-O1 -gline-tables-only")
  run=(-max_total_time=$((60 * MINUTES)) -timeout=120)
else
  folder=build/fuzz-short # compiling is most of the cost
  build=(-DCMAKE_UNITY_BUILD=ON -DCMAKE_CXX_FLAGS=-O0)
  run=(-seed=1 -runs=200 -reload=0)
  rm -rf $folder/corpus
fi
cmake -S fuzz -B $folder -G Ninja -DCMAKE_CXX_COMPILER=clang++-22 "${build[@]}" >/dev/null
cmake --build $folder
"$VENV/bin/python" fuzz/seeds.py $folder/seeds

export ASAN_OPTIONS=allow_addr2line=1 UBSAN_OPTIONS=print_stacktrace=1
for seeds in "$folder"/seeds/*/; do
  target=$(basename "$seeds")
  mkdir -p "$folder/corpus/$target"
  if ! $folder/fuzz "--$target" "${run[@]}" -max_len=8192 -rss_limit_mb=3000 \
    "-dict=${seeds%/}.dict" "-artifact_prefix=$folder/$target-" "$folder/corpus/$target" "$seeds" \
    2>"$folder/$target.log"; then
    grep --text --invert-match --perl-regexp '^#\d+\t' "$folder/$target.log" | tail -n 100 >&2
    die "the target $target has a finding"
  fi
  say "fuzzed $target: $(tail -n 1 "$folder/$target.log")"
done

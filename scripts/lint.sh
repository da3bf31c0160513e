#!/usr/bin/env bash
# lint.sh [FILE...]: checks those files, or all. Runs every tool even if one finds fault.
files=()
for file in "$@"; do
  files+=("$(realpath --canonicalize-existing "$file")") || exit
done
source "$(dirname "$0")/lib/common.sh"

need_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}" "${LINT_PACKAGES[@]}"
need_python_packages test # mypy reads numpy's annotations
need_python_packages lint
if (($# == 0)); then
  mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
  ((${#files[@]} > 0)) || die "git lists no files here; name the files to check"
fi

formatted=() compiled=() python=() typed=()
for file in "${files[@]#"$(pwd -P)/"}"; do
  [[ -f $file ]] || continue # deleted, but not yet committed
  case $file in
    *.cpp | *.cu) formatted+=("$file") compiled+=("$file") ;;
    *.h | *.hpp | *.cuh | *.c) formatted+=("$file") ;; # clang-tidy sees headers through their users
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
  esac
done

failed=()
check() {
  local name=$1
  shift
  say "$name"
  "$@" || failed+=("$name")
}

if ((${#formatted[@]} > 0)); then
  check clang-format clang-format-22 --dry-run --Werror "${formatted[@]}"
fi
if ((${#python[@]} > 0)); then
  check "ruff check" "$VENV/bin/ruff" check "${python[@]}"
  check "ruff format" "$VENV/bin/ruff" format --diff "${python[@]}"
fi
if ((${#typed[@]} > 0)); then check mypy "$VENV/bin/mypy" "${typed[@]}"; fi
if ((${#compiled[@]} > 0)); then
  configure test "${THINBIT_CUDA:-ON}"
  check clang-tidy "$VENV/bin/python" scripts/tidy.py "${compiled[@]}"
fi
((${#failed[@]} == 0)) || die "faults were found by: ${failed[*]}"

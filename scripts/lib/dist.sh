# Sourced first by the scripts that take BUILD [OUT]. Sets $build, $out and the scratch folder $stage.
build=$(realpath --canonicalize-existing "${1:?name a build folder}") || exit
out=$(realpath --canonicalize-missing "${2:-$build/dist}")
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ -f $build/thinbit && -f $build/libthinbit.so.0 ]] || die "$build is not built: run make first"
stage=$(mktemp --directory)
trap 'rm -r "$stage"' EXIT

# publish FILE: moves it to $out, and prints its new path.
publish() {
  mkdir -p "$out"
  mv "$1" "$out"
  echo "$out/${1##*/}"
}

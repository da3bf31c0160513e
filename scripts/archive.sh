#!/usr/bin/env bash
# archive.sh BUILD [OUT]: makes the archive from a folder that is built, in OUT (by default
# BUILD/dist), and prints its path.
source "$(dirname "$0")/lib/dist.sh"

version=$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")
name=thinbit-$version-linux-$(uname --machine)
for component in runtime development bundled; do
  cmake --install "$build" --prefix "$stage/$name" --component "$component" --strip >/dev/null
done
tar --create --gzip --owner=0 --group=0 --file "$stage/$name.tar.gz" --directory "$stage" "$name"
publish "$stage/$name.tar.gz"

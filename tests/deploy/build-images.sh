#!/usr/bin/env bash
# Builds targets of the Dockerfile with no container engine and no registry, as root. Stores each
# target's files in build/images/TARGET, and its settings in build/images/TARGET.json.
# Usage: build-images.sh TARGET...
set -euo pipefail
cd "$(dirname "$0")/../.."
readonly images=$PWD/build/images base=$PWD/build/images/base

buildah() {
  command buildah --storage-driver vfs --root "$images/store" --runroot "$images/run" "$@"
}

# Creates a local substitute for the registry's image NAME.
# Usage: create_base_image NAME [SOURCE DESTINATION]...
create_base_image() {
  local name=$1 container
  container=$(buildah from scratch)
  buildah copy --quiet "$container" "$base" /
  while (($# > 1)); do
    buildah copy --quiet "$container" "$2" "$3"
    shift 2
  done
  buildah config --env LANG=C.UTF-8 --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --quiet --rm "$container" "$name" >/dev/null
}

get_base_image_name() { awk -v stage="$1" '$1 == "FROM" && $4 == stage { print $2 }' Dockerfile; }

if [[ ! -d $base ]]; then
  rm -rf "$base.new"
  mkdir -p "$images"
  debootstrap --variant=minbase bookworm "$base.new" >/dev/null
  # Removes the files that Debian's slim image omits.
  rm -rf "$base.new"/{dev,var/cache,var/lib/apt/lists,usr/share/{doc,info,locale,man}}/*
  mv "$base.new" "$base"
fi

rm -rf "$images"/{store,run,cpu,cuda,*.json}
create_base_image "$(get_base_image_name runtime)"
create_base_image "$(get_base_image_name toolchain)" "$(readlink -f "$(command -v micromamba)")" /bin/micromamba \
  /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/

# The host's compiler cache replaces the Dockerfile's, so the objects of build/current are reused.
cache_directory=$(ccache --get-config cache_dir)
mkdir -p "$cache_directory"

for target; do
  # Only Docker's image format can store a health check.
  buildah build --isolation chroot --pull-never --format docker --volume "$cache_directory:/ccache" \
    --target "$target" --tag "$target" .
  ln -s "$(buildah mount "$(buildah from --pull-never "$target")")" "$images/$target"
  buildah inspect --type image "$target" >"$images/$target.json"
done

#!/usr/bin/env bash
# Moves the patches onto another upstream: the release VERSION of the crate CRATE, which becomes the pin, or the
# folder or archive SOURCE. `make upgrade` passes those in the environment.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

crate=${CRATE:-} version=${VERSION:-} given=${SOURCE:-}
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT

case $crate:$version:$given in
    llama-cpp-sys-4:[0-9]*:) tree=llama.cpp ;;
    whisper-rs-sys:[0-9]*:) tree=whisper.cpp ;;
    ::?*)
        source=$(find_source "$given" "$scratch")
        if [ -f "$source/include/llama.h" ]; then tree=llama.cpp; else tree=whisper.cpp; fi
        ;;
    *)
        echo "usage: make upgrade CRATE=llama-cpp-sys-4|whisper-rs-sys VERSION=X.Y.Z" >&2
        echo "       make upgrade SOURCE=FOLDER|ARCHIVE" >&2
        exit 1
        ;;
esac
checkout=$PWD/vendor/ggml/$tree
scripts/vendor.sh
[ -z "$(git -C "$checkout" status --porcelain)" ] || { echo "$checkout has uncommitted changes" >&2; exit 1; }

if [ -z "$given" ]; then
    cargo info --quiet "$crate@$version" > /dev/null
    sed -i "/^$crate = /s/\"=[^\"]*\"/\"=$version\"/" ggml-sys/Cargo.toml
    cargo fetch --quiet
    checksum=$(grep -A3 "^name = \"$crate\"" Cargo.lock | sed -n 's/^checksum = //p')
    sed -i "/package: \"$crate\"/,/checksum/{s/version: \".*\"/version: \"$version\"/;s/checksum: \".*\"/checksum: $checksum/}" ggml-sys/build/sources.rs
    source=$(pinned_source "$tree")
fi

before=$(git -C "$checkout" rev-parse upstream)
tag_upstream "$checkout" "$source"
if ! git_as_project "$checkout" rebase --quiet --onto upstream "$before" > /dev/null 2>&1; then
    cat >&2 <<END
This patch conflicts with ${given:-$crate $version}:
  $(git -C "$checkout" log -1 --format=%s REBASE_HEAD)
in these files:
$(git -C "$checkout" diff --name-only --diff-filter U | sed 's/^/  /')
In vendor/ggml/$tree, 'git diff $before upstream -- FILE' shows what upstream changed.
Mend each file, 'git add' it and run 'git rebase --continue'; if upstream has the fix, 'git rebase --skip'.
Then run 'make patches bindings test' here.
To give up, delete vendor/ggml/$tree and run 'git checkout Cargo.lock ggml-sys' here.
END
    exit 1
fi
scripts/export-patches.sh
echo "The patches are on ${given:-$crate $version}. Next: make bindings test, and the GPU bundle."
[ -z "$given" ] || echo "The pin has not changed. The build uses this source for as long as vendor/ggml/$tree exists."

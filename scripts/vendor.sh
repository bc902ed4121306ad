#!/usr/bin/env bash
# Checks out each pinned upstream tree under vendor/ggml/, with one commit for each patch.
# usage: vendor.sh [FOLDER], where FOLDER stands in for the root of the repository
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh
root=${1:-$PWD}

for tree in llama.cpp whisper.cpp; do
    checkout=$root/vendor/ggml/$tree
    [ ! -d "$checkout/.git" ] || continue
    source=$(pinned_source "$tree")
    check_out "$checkout" "$source" "$root/patches/$tree"
    echo "vendor/ggml/$tree: $(git -C "$checkout" rev-list --count upstream..) patches"
done

#!/usr/bin/env bash
# Checks out each pinned upstream tree under vendor/ggml/, with one commit for each patch.
set -euo pipefail
cd "$(dirname "$0")/.."

for tree in llama.cpp whisper.cpp; do
    checkout=vendor/ggml/$tree
    if [ -d "$checkout/.git" ]; then
        echo "$checkout is already there"
        continue
    fi
    source=$(cargo run --quiet --package xtask -- locate "$tree")
    git init --quiet --initial-branch patched "$checkout"
    in_checkout() { git -C "$checkout" -c user.name=ggml-turns -c user.email=ggml-turns@invalid "$@"; }
    in_checkout --work-tree "$source" add --all --force
    in_checkout commit --quiet --message "Upstream $tree"
    in_checkout tag upstream
    in_checkout reset --quiet --hard
    in_checkout am --quiet "$PWD/patches/$tree"/*.patch
    echo "$checkout: $(in_checkout rev-list --count upstream..) patches"
done

#!/usr/bin/env bash
# Checks that the patches survive `make vendor` and `make patches` unchanged, and apply to ggml alone.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

copy=$(mktemp --directory)
trap 'rm -rf "$copy"' EXIT
cp -r patches "$copy"
scripts/vendor.sh "$copy"
scripts/export-patches.sh "$copy"
diff --recursive patches "$copy/patches"

# llama.cpp's ggml folder is a copy of the standalone tree.
git init --quiet "$copy/ggml"
in_ggml() { git_as_project "$copy/ggml" "$@"; }
git -C "$copy/vendor/ggml/llama.cpp" archive upstream:ggml | tar --extract --directory "$copy/ggml"
in_ggml add --all
in_ggml commit --quiet --message upstream
grep --files-with-matches '^diff --git a/ggml/' "$copy"/patches/llama.cpp/*.patch | xargs cat | in_ggml am --quiet -p2
diff --recursive --exclude .git "$copy/ggml" "$copy/vendor/ggml/llama.cpp/ggml"

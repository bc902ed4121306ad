#!/usr/bin/env bash
# Makes target/newest/llama.cpp: a git repository of the newest llama.cpp, with a commit for each patch.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

checkout=$PWD/target/newest/llama.cpp
source=$(newest_source)
rm -rf "$checkout"
check_out "$checkout" "$source" "$PWD/patches/llama.cpp"
echo "target/newest/llama.cpp: $(git -C "$checkout" rev-list --count upstream..) patches"

#!/usr/bin/env bash
# Makes target/newest-bundle.tar.xz, which tests the patches on the newest llama.cpp, and holds the benchmark's peer.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh
[ -n "${CUDAARCHS:-}" ] || { echo "name the GPU's architecture, such as CUDAARCHS=90-real" >&2; exit 1; }

bundle=target/newest-bundle unpatched=$PWD/target/stock/newest-cuda patched=$PWD/target/newest/cuda
build_tree "$unpatched" llama-server
copy_source target/newest/llama.cpp "$patched"
build_tree "$patched" llama-server ggml-device-tests

rm -rf "$bundle"
mkdir -p "$bundle/bin"
for program in "$patched"/build/bin/{llama-server,test-*} "$unpatched/stock"; do
    strip -o "$bundle/bin/$(basename "$program")" "$program"
done
strip -o "$bundle/bin/llama-server-unpatched" "$unpatched/build/bin/llama-server"
strip -o "$bundle/bin/stock-pinned" target/stock/pinned-cuda/stock
cp scripts/compare_servers.py "$bundle"
cp scripts/newest-suite.sh "$bundle/run"
pack_bundle "$bundle"

#!/usr/bin/env bash
# Builds the benchmark's baseline under target/stock/, on the unpatched engines: once with the pinned llama.cpp,
# and once with the newest. With CUDAARCHS set they are for the GPU bundles, and otherwise for this machine's CPU.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

whisper=$(pinned_source whisper.cpp)
declare -A sources
sources[pinned]=$(pinned_source llama.cpp)
sources[newest]=$(newest_source)
for release in pinned newest; do
    root=$PWD/target/stock/$release-$(build_kind)
    copy_source "${sources[$release]}" "$root"
    build_tree "$root" engines
    link_engines "$root/build" "$root/src/llama.cpp" "$whisper" c++ -std=c++17 -o "$root/stock" bench/stock.cpp
    echo "built $root/stock"
done

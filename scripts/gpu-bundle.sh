#!/usr/bin/env bash
# Makes target/gpu-bundle.tar.xz, which runs the GPU tests and the command with no cargo and no network.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

readonly MOST_BYTES=$((56 << 20))
bundle=target/gpu-bundle
export GGML_SYS_CPU=${GGML_SYS_CPU:-avx2}

messages=$(cargo build --release --target-dir target/cuda --features cuda --package ggml-turns --package ggml-safe \
    --bin ggml-turns --test suite --bench graph --message-format json-render-diagnostics)
rm -rf "$bundle"
mkdir -p "$bundle/bin" "$bundle/tests"
for name in ggml-turns suite graph; do
    strip -o "$bundle/bin/$name" "$(executable "$name" <<< "$messages")"
done
native=$(native_folder <<< "$messages")
link_engines "$native/build" "$native/src/llama.cpp" "$native/src/whisper.cpp" cc -o "$bundle/bin/park" examples/park.c
[ ! -x target/stock/cuda/stock ] || cp target/stock/cuda/stock "$bundle/bin"
cp -r samples bench "$bundle"
cp -r tests/data "$bundle/tests"
cp scripts/gpu-suite.sh "$bundle/run"

# Each program holds the same kernels, which a dictionary this large stores once.
tar --create --sort name --directory target gpu-bundle | xz --threads 1 --lzma2=preset=2,dict=256MiB > "$bundle.tar.xz"
size=$(stat --format %s "$bundle.tar.xz")
echo "$bundle.tar.xz: $((size >> 20)) MiB"
[ "$size" -lt "$MOST_BYTES" ] || { echo "that is over the limit of 56 MiB: name fewer CUDAARCHS" >&2; exit 1; }

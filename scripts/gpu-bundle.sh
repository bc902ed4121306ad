#!/usr/bin/env bash
# Makes target/gpu-bundle.tar.xz, which runs the GPU tests and the command with no cargo and no network.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

bundle=target/gpu-bundle
export GGML_SYS_CPU=${GGML_SYS_CPU:-avx2}

messages=$(cargo build --release --target-dir target/cuda --features cuda --package ggml-turns --package ggml-safe \
    --bin ggml-turns --test suite --bench graph --bench chat --bench conversations --bench spoken --bench timing --message-format json-render-diagnostics)
rm -rf "$bundle"
mkdir -p "$bundle/bin" "$bundle/tests"
for name in ggml-turns suite graph chat conversations spoken timing; do
    strip -o "$bundle/bin/$name" "$(executable "$name" <<< "$messages")"
done
native=$(native_folder <<< "$messages")
link_engines "$native/build" "$native/src/llama.cpp" "$native/src/whisper.cpp" cc -o "$bundle/bin/park" examples/park.c
cmake --build "$native/build" --parallel "$(nproc)" --target ggml-device-tests
for program in "$native"/build/bin/test-*; do
    strip -o "$bundle/bin/$(basename "$program")" "$program"
done
cp -r samples bench "$bundle"
cp -r tests/data "$bundle/tests"
cp scripts/gpu-suite.sh "$bundle/run"
pack_bundle "$bundle"

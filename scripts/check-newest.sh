#!/usr/bin/env bash
# Builds the tree of `make newest` for the CPU with upstream's own build files, and runs the patches' tests there.
set -euo pipefail
cd "$(dirname "$0")/.."

build=target/newest/build
cmake -S target/newest/llama.cpp -B "$build" --log-level WARNING -DCMAKE_BUILD_TYPE=Release -DGGML_BUILD_DEVICE_TESTS=ON \
    -DLLAMA_{USE_PREBUILT_UI,OPENSSL}=OFF
cmake --build "$build" --parallel "$(nproc)" --target llama-server ggml-device-tests > /dev/null
ctest --test-dir "$build/ggml" --parallel "$(nproc)" --output-on-failure --no-tests=error

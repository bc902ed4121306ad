#!/usr/bin/env bash
# Runs the C++ tests that the patches bring, on the simulated GPU and on the ggml that cargo has built.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

native=$(build_tests | native_folder)
cmake --build "$native/build" --parallel "$(nproc)" --target ggml-device-tests > /dev/null
ctest --test-dir "$native/build/llama.cpp/ggml" --parallel "$(nproc)" --output-on-failure --no-tests=error

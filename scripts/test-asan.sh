#!/usr/bin/env bash
# Runs the integration tests with the native code under AddressSanitizer, which also looks for leaks.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

# The sanitizer's library has to be loaded before any other.
runtime=$(cc -print-file-name=libasan.so)
messages=$(GGML_SYS_ASAN=1 CARGO_TARGET_DIR=target/asan cargo test --test suite --no-run --message-format json-render-diagnostics)
LD_PRELOAD=$runtime "$(executable suite <<< "$messages")" "$@"

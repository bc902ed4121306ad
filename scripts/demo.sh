#!/usr/bin/env bash
# A spoken conversation of two turns, in a budget too small for both models.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

if has_cuda; then
    echo "Running on CUDA. The first build takes a while."
    features=cuda device=cuda0 room_mib=900
else
    echo "No CUDA toolkit or no GPU: running on the simulated GPU, which computes on the CPU."
    features=sim device=sim room_mib=800
fi
cargo build --release --features "$features"
turns() { "${CARGO_TARGET_DIR:-target}/release/ggml-turns" "$1" --device "$device" "${@:2}"; }

# The context's size differs between GPUs, and is known once there has been one.
turns transcribe samples/word.wav > /dev/null
context=$(turns estimate --json | sed 's/.*"context_bytes":\([0-9]*\).*/\1/')
turns talk --vram "$((room_mib + (context >> 20)))M" --ctx 1024 --temperature 0 --max-tokens 60 \
    --system "You are a friend of the user. Answer in one short sentence." samples/turn-1.wav samples/turn-2.wav

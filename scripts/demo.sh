#!/usr/bin/env bash
# A spoken conversation of two turns, in a budget too small for both models.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

if cuda_toolkit > /dev/null && nvidia-smi --list-gpus > /dev/null 2>&1; then
    echo "Running on CUDA. The first build takes a while."
    features=cuda device=cuda0 budget=1700M
else
    echo "No CUDA toolkit or no GPU: running on the simulated GPU, which computes on the CPU."
    features=sim device=sim budget=860M
fi
cargo run --release --features "$features" -- talk --device "$device" --vram "$budget" --ctx 1024 \
    --temperature 0 --max-tokens 60 samples/turn-1.wav samples/turn-2.wav

#!/usr/bin/env bash
# Serves the default models: on CUDA if there is a toolkit and a GPU, and otherwise on the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

features=()
! has_cuda || features=(--features cuda)
exec cargo run --release "${features[@]}" -- serve hf:HuggingFaceTB/SmolLM2-360M-Instruct hf:openai/whisper-base "$@"

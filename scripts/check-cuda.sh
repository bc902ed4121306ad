#!/usr/bin/env bash
# Compiles the CUDA files that the patches add, ggml-cuda.cu and one attention instance.
# usage: check-cuda.sh TOOLKIT ARCHITECTURE, after `make bindings` has staged the sources
set -euo pipefail
cd "$(dirname "$0")/.."

ggml=target/staged/llama.cpp/ggml
mapfile -t added < <(grep -h -A1 '^--- /dev/null' patches/llama.cpp/*.patch | sed -n 's|^+++ b/ggml/src/ggml-cuda/\(.*\.cu\)$|\1|p')
for file in ggml-cuda.cu "${added[@]}" template-instances/fattn-vec-instance-f16-f16.cu; do
    echo "sm_$2: $file"
    "$1/bin/nvcc" -arch "sm_$2" -Wno-deprecated-gpu-targets -std=c++17 -extended-lambda -use_fast_math -DGGML_CUDA_USE_GRAPHS \
        -DGGML_CUDA_PEER_MAX_BATCH_SIZE=128 -DGGML_SCHED_MAX_COPIES=4 -I"$ggml/include" -I"$ggml/src" \
        -c "$ggml/src/ggml-cuda/$file" -o /dev/null
done

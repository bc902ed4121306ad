#!/usr/bin/env bash
# Compiles CUDA files of a patched llama.cpp: those named, or else the ones that the patches add or change.
# usage: check-cuda.sh TOOLKIT ARCHITECTURE TREE [FILE...], with each FILE relative to TREE
set -euo pipefail
cd "$(dirname "$0")/.."

files=("${@:4}")
if [ ${#files[@]} = 0 ]; then
    mapfile -t files < <(sed -n 's|^+++ b/\(.*\.cu\)$|\1|p' patches/llama.cpp/*.patch | sort --unique)
    # For the headers that only kernels use.
    files+=(ggml/src/ggml-cuda/template-instances/fattn-vec-instance-f16-f16.cu)
fi
echo "sm_$2:" "${files[@]##*/}"
printf '%s\n' "${files[@]}" | xargs --max-procs "$(nproc)" -I FILE \
    "$1/bin/nvcc" -arch "sm_$2" -Wno-deprecated-gpu-targets -std=c++17 -extended-lambda -use_fast_math -DGGML_CUDA_USE_GRAPHS \
    -DGGML_SCHED_MAX_COPIES=4 -I"$3/ggml/include" -I"$3/ggml/src" -c "$3/FILE" -o /dev/null

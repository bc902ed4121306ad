#!/usr/bin/env bash
# Builds the benchmark's baseline on the unpatched engines, under target/stock/.
# With CUDAARCHS set it is for the GPU bundle, and otherwise for this machine's CPU.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

llama=$(cargo run --quiet --package xtask -- locate llama.cpp)
whisper=$(cargo run --quiet --package xtask -- locate whisper.cpp)
build=$PWD/target/stock/cpu
options=()
if [ -n "${CUDAARCHS:-}" ]; then
    toolkit=$(cuda_toolkit)
    build=$PWD/target/stock/cuda
    options=(-DGGML_NATIVE=OFF -DGGML_CUDA=ON "-DCMAKE_CUDA_COMPILER=$toolkit/bin/nvcc" "-DCMAKE_CUDA_ARCHITECTURES=$CUDAARCHS")
    # Conda keeps headers and libraries under targets/ only.
    [ ! -x "$toolkit/targets/x86_64-linux/bin/nvcc" ] || options+=("-DCUDAToolkit_ROOT=$toolkit/targets/x86_64-linux")
fi
cmake -S ggml-sys/native -B "$build" -DCMAKE_BUILD_TYPE=Release -DLLAMA_TREE="$llama" -DWHISPER_TREE="$whisper" "${options[@]}"
cmake --build "$build" --parallel "$(nproc)"
link_engines "$build" "$llama" "$whisper" c++ -std=c++17 -o "$build/stock" bench/stock.cpp
echo "built $build/stock"

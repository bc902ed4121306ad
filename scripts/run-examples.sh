#!/usr/bin/env bash
# Runs the examples, in Rust and in C, on the simulated GPU.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

messages=$(build_tests)
native=$(native_folder <<< "$messages")
examples=$(dirname "$(executable voice <<< "$messages")")
whisper=$("$examples/../ggml-turns" pull synthetic:whisper-toy)
llm=$("$examples/../ggml-turns" pull synthetic:llama-toy)

"$examples/network" | grep '20 -> 22'
"$examples/voice" sim 32 "$whisper" "$llm" samples/turn-1.wav samples/turn-2.wav 2>&1 | grep --count 'MiB to .*llama.* context'
"$examples/tools" sim "$llm" tests/data/templates/tools.jinja | grep --count '^\[set_light'
"$examples/tokio" sim "$llm" | grep --count '^> Name a'

link_engines "$native/build" "$native/src/llama.cpp" "$native/src/whisper.cpp" \
    cc -DWITH_SIM -I"$native/src/llama.cpp/ggml/tests/device" -o "$examples/park" examples/park.c "$native/libggml-shim.a"
"$examples/park" "$llm"

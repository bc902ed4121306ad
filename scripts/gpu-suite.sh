#!/usr/bin/env bash
# The GPU bundle's `run`. Arguments go to the test harness, to choose tests. With no GPU it fails.
set -euo pipefail
cd "$(dirname "$0")"

export GGML_TURNS_TEST_DEVICE=${GGML_TURNS_TEST_DEVICE:-cuda0} GGML_TURNS_TEST_COMMAND=$PWD/bin/ggml-turns
bin/ggml-turns devices | grep "^$GGML_TURNS_TEST_DEVICE " || { echo "there is no $GGML_TURNS_TEST_DEVICE to test on" >&2; exit 1; }

for program in bin/test-*; do
    "$program" "${GGML_TURNS_TEST_DEVICE^^}"
done

skipped=(--skip ::sim_ --skip hog_process --skip pull:: --skip upstream:: --skip real::conversion)
if [ -z "${GGML_TURNS_TEST_WHISPER:-}" ] || [ -z "${GGML_TURNS_TEST_LLM:-}" ]; then
    echo "Synthetic models only. For trained ones too, set GGML_TURNS_TEST_WHISPER and GGML_TURNS_TEST_LLM."
    skipped+=(--skip real::)
fi
# One at a time, since a test takes all that the card holds to be its own.
bin/suite --test-threads 1 --include-ignored --nocapture "${skipped[@]}" "$@"
GGML_CUDA_NO_VMM=1 bin/suite --test-threads 1 "${skipped[@]}" without_virtual_memory release::looking release::another_process
GGML_CUDA_NO_PINNED=1 bin/suite --test-threads 1 turns::a_conversation offload::a_partly
bin/park "$(bin/ggml-turns pull synthetic:llama-toy)"

if command -v compute-sanitizer > /dev/null; then
    compute-sanitizer --tool memcheck --target-processes application-only --error-exitcode 1 \
        bin/suite --exact offload::a_partly_offloaded_model_takes_turns_and_survives_release
fi

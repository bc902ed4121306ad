#!/usr/bin/env bash
# Runs the tests that need the templates and vocabularies of the newest llama.cpp, which are fetched and never committed.
# They compare our prompts with those of an unpatched llama.cpp and of transformers. Arguments go to the test harness.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

folder=$PWD/target/upstream-tests
pinned=$(pinned_source llama.cpp)
newest=$(newest_source)
cmake -S tests/upstream -B "$folder/build" --log-level WARNING -DLLAMA_TREE="$pinned" > /dev/null
cmake --build "$folder/build" --parallel "$(nproc)" > /dev/null
[ -d "$folder/python" ] || python3 -m pip install --quiet --disable-pip-version-check --target "$folder/python" transformers==5.27.1 jinja2

export GGML_TURNS_TEST_PINNED=$pinned GGML_TURNS_TEST_NEWEST=$newest GGML_TURNS_TEST_PROMPTS=$folder/build/prompts PYTHONPATH=$folder/python
cargo test --workspace --test suite -- --ignored --skip std_regex_process "${@:-upstream::}"

#!/usr/bin/env bash
# Drives a real server with the openai and wyoming packages, which pip installs, and then runs the long soak.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

packages=$PWD/target/clients/$(sha256sum < tests/clients/requirements.txt | cut -c 1-16)
if [ ! -d "$packages" ]; then
    python3 -m pip install --quiet --disable-pip-version-check --upgrade --target "$packages.partial" --requirement tests/clients/requirements.txt
    mv "$packages.partial" "$packages"
fi
messages=$(build_tests)
GGML_TURNS_TEST_COMMAND=$(dirname "$(executable voice <<< "$messages")")/../ggml-turns PYTHONPATH=$packages \
    python3 -B -m pytest --quiet --tb short --disable-warnings -p no:cacheprovider tests/clients "$@"
"$(executable suite <<< "$messages")" --ignored --nocapture server::soak

#!/usr/bin/env bash
# The newest bundle's `run`. With no GPU it fails.
# usage: run MODEL.gguf..., with the models on which to compare the patched llama-server with the unpatched one
set -euo pipefail
bundle=$(dirname "$0")
[ $# -gt 0 ] || { echo "usage: $0 MODEL.gguf..." >&2; exit 1; }

for program in "$bundle"/bin/test-*; do
    [[ $program = *backend-ops* ]] || "$program" CUDA0
done
python3 "$bundle/compare_servers.py" "$bundle/bin/llama-server" "$bundle/bin/llama-server-unpatched" "$@"
# Its line for each case that passes or is not supported would bury the failures.
"$bundle/bin/test-backend-ops-paged" -b CUDA0 -j "$(nproc)" | grep --invert-match --extended-regexp '^  [A-Z_0-9]+\(.*(OK|not supported)'

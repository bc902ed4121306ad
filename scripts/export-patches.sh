#!/usr/bin/env bash
# Writes the commits of the trees under vendor/ggml/ back to patches/.
# usage: export-patches.sh [FOLDER], where FOLDER stands in for the root of the repository
set -euo pipefail
cd "${1:-$(dirname "$0")/..}"

for tree in llama.cpp whisper.cpp; do
    checkout=vendor/ggml/$tree
    [ -d "$checkout/.git" ] || { echo "$checkout is missing: run 'make vendor' first" >&2; exit 1; }
    [ -z "$(git -C "$checkout" status --porcelain)" ] || { echo "$checkout has uncommitted changes" >&2; exit 1; }
    rm -f "patches/$tree"/*.patch
    # No hashes, counts or git version, and no personal settings, so that an unchanged patch gives an unchanged file.
    GIT_CONFIG_GLOBAL=/dev/null git -C "$checkout" format-patch --quiet --zero-commit --no-signature --no-numbered \
        --full-index --no-renames --output-directory "$PWD/patches/$tree" upstream
done

#!/usr/bin/env bash
# Puts cmake in target/tools/bin unless there is one already. It needs no root.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/target/tools

if command -v cmake > /dev/null; then
    exit
elif python3 -m pip --version > /dev/null 2>&1; then
    python3 -m pip install --quiet --upgrade --target "$tools/python" cmake
    program=$tools/python/cmake/data/bin/cmake
elif command -v micromamba > /dev/null; then
    micromamba create --quiet --yes --prefix "$tools/conda" --channel conda-forge cmake
    program=$tools/conda/bin/cmake
else
    echo "cmake is missing, and there is no pip or micromamba to get it with: see https://cmake.org/download/" >&2
    exit 1
fi
mkdir -p "$tools/bin"
ln -sf "$program" "$tools/bin/cmake"

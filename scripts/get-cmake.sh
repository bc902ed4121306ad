#!/usr/bin/env bash
# Puts cmake and ctest in target/tools/bin unless they are installed. It needs no root.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/target/tools

if command -v cmake > /dev/null && command -v ctest > /dev/null; then
    exit
elif python3 -m pip --version > /dev/null 2>&1; then
    python3 -m pip install --quiet --upgrade --target "$tools/python" cmake
    programs=$tools/python/cmake/data/bin
elif command -v micromamba > /dev/null; then
    micromamba create --quiet --yes --prefix "$tools/conda" --channel conda-forge cmake
    programs=$tools/conda/bin
else
    echo "cmake is missing, and there is no pip or micromamba to get it with: see https://cmake.org/download/" >&2
    exit 1
fi
mkdir -p "$tools/bin"
ln -sf "$programs"/{cmake,ctest} "$tools/bin"

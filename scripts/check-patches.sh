#!/usr/bin/env bash
# Checks that the patches survive `make vendor` and `make patches` unchanged, that they apply to ggml alone, and that
# each compiles without those that follow it.
# usage: check-patches.sh [CUDA_TOOLKIT]; without a toolkit the CUDA files are not compiled
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

copy=$(mktemp --directory)
trap 'rm -rf "$copy"' EXIT
cp -r patches "$copy"
scripts/vendor.sh "$copy"
scripts/export-patches.sh "$copy"
diff --recursive patches "$copy/patches"
llama=$copy/vendor/ggml/llama.cpp whisper=$copy/vendor/ggml/whisper.cpp

# llama.cpp's ggml folder is a copy of the standalone tree.
git init --quiet "$copy/ggml"
in_ggml() { git_as_project "$copy/ggml" "$@"; }
git -C "$llama" archive upstream:ggml | tar --extract --directory "$copy/ggml"
in_ggml add --all
in_ggml commit --quiet --message upstream
grep --files-with-matches '^diff --git a/ggml/' "$copy"/patches/llama.cpp/*.patch | xargs cat | in_ggml am --quiet -p2
diff --recursive --exclude .git "$copy/ggml" "$llama/ggml"

# for_each_patch CHECKOUT COMMAND...: runs the command with each of the checkout's commits checked out.
for_each_patch() {
    for commit in $(git -C "$1" rev-list --reverse upstream..patched); do
        git -C "$1" checkout --quiet "$commit"
        git -C "$1" log -1 --format='compiling: %s'
        "${@:2}"
    done
}

compile_llama() {
    local changed sources
    changed=$(git -C "$llama" diff --name-only HEAD^)
    # Unoptimised, which is several times faster. Linking the tests shows that nothing is left undefined.
    cmake -S "$llama" -B "$copy/build" -G "Unix Makefiles" --log-level ERROR -DCMAKE_BUILD_TYPE=None -DGGML_NATIVE=OFF -DGGML_CCACHE=OFF \
        -DGGML_BUILD_DEVICE_TESTS=ON -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,APP}=OFF --no-warn-unused-cli > /dev/null
    make -C "$copy/build/ggml" --jobs "$(nproc)" > /dev/null

    # Each of the two folders has a unicode.h.
    for folder in src common; do
        mapfile -t sources < <(grep "^$folder/.*\.cpp$" <<< "$changed")
        [ ${#sources[@]} = 0 ] || (cd "$llama" && c++ -std=c++17 -fsyntax-only -I"$copy/build/src" -Iinclude -I"$folder" -Ivendor -Iggml/include -Iggml/src "${sources[@]}")
    done
    mapfile -t sources < <(grep '\.cu$' <<< "$changed")
    [ ${#sources[@]} = 0 ] || [ $# = 0 ] || scripts/check-cuda.sh "$1" 90 "$llama" "${sources[@]}"
}
for_each_patch "$llama" compile_llama "$@"
for_each_patch "$whisper" c++ -std=c++17 -fsyntax-only -DWHISPER_VERSION='""' -I"$whisper/include" -I"$llama/ggml/include" "$whisper/src/whisper.cpp"

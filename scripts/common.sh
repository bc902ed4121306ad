# shellcheck shell=bash
# Sourced by the other scripts, from the root of the repository.

# Prints the folder of the CUDA toolkit, as the build script finds it, or fails.
cuda_toolkit() {
    local nvcc
    nvcc=$(PATH=${CUDA_PATH:+$CUDA_PATH/bin:}$PATH:/usr/local/cuda/bin command -v nvcc) && dirname "$(dirname "$nvcc")"
}

# Builds what `make test` runs, and prints cargo's JSON messages.
build_tests() {
    cargo test --workspace --no-run --message-format json-render-diagnostics
}

# Prints the output folder of ggml-sys's build script, from cargo's JSON messages.
native_folder() {
    grep '"reason":"build-script-executed".*ggml-turns-sys' | sed 's/.*"out_dir":"\([^"]*\)".*/\1/'
}

# Prints the path of the executable of the target called $1, from cargo's JSON messages.
executable() {
    sed -n "s/.*\"name\":\"$1\",\"src_path\".*\"executable\":\"\([^\"]*\)\".*/\1/p" | tail -n 1
}

# link_engines BUILD LLAMA WHISPER COMPILER ARGUMENT...: compiles a program on a native build of those trees.
link_engines() {
    local libraries
    mapfile -t libraries < "$1/libraries.txt"
    "${@:4}" -O2 -Wall -Wextra -s -I"$2/include" -I"$2/ggml/include" -I"$3/include" \
        "${libraries[@]}" -lstdc++ -lm -ldl -pthread -Wl,--allow-shlib-undefined
}

# Runs git in the checkout $1, which works for someone with no name configured.
git_as_project() {
    git -C "$1" -c user.name=ggml-turns -c user.email=ggml-turns@invalid "${@:2}"
}

# Commits the pinned source of the tree $2 in the checkout $1 and tags it `upstream`. The files there stay as they are.
tag_upstream() {
    local source contents
    source=$(cargo run --quiet --package xtask -- locate "$2")
    local -x GIT_INDEX_FILE=$1/.git/upstream-index
    rm -f "$GIT_INDEX_FILE"
    git -C "$1" --work-tree "$source" add --all --force
    contents=$(git -C "$1" write-tree)
    git -C "$1" tag --force upstream "$(git_as_project "$1" commit-tree -m "Upstream $2" "$contents")" > /dev/null
}

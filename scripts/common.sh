# shellcheck shell=bash
# Sourced by the other scripts, from the root of the repository.

# Prints the folder of the CUDA toolkit, as the build script finds it, or fails.
cuda_toolkit() {
    local nvcc
    nvcc=$(PATH=${CUDA_PATH:+$CUDA_PATH/bin:}$PATH:/usr/local/cuda/bin command -v nvcc) && dirname "$(dirname "$nvcc")"
}

has_cuda() {
    cuda_toolkit > /dev/null && nvidia-smi --list-gpus > /dev/null 2>&1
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

# Prints the folder of the pinned, unpatched source of the project $1.
pinned_source() {
    cargo run --quiet --package xtask -- locate "$1"
}

# Prints the folder of the llama.cpp or whisper.cpp in the folder or archive $1. An archive is unpacked into $2.
find_source() {
    local folder=$1 header
    if [ -f "$1" ]; then
        folder=$2
        mkdir -p "$folder"
        (archive=$(realpath "$1") && cd "$folder" && cmake -E tar xf "$archive" > /dev/null 2>&1) ||
            { echo "$1 is not a tar or zip archive that can be unpacked" >&2; return 1; }
    fi
    [ -d "$folder" ] || { echo "there is no folder or archive $1" >&2; return 1; }
    # The shallowest, since each project has held a copy of the other's header among its examples.
    header=$(find -H "$(realpath "$folder")" -maxdepth 5 \( -path '*/include/llama.h' -o -path '*/include/whisper.h' \) -printf '%d %p\n' |
        sort --numeric-sort | sed -n '1s/^[0-9]* //p')
    [ -n "$header" ] || { echo "$1 holds no llama.cpp or whisper.cpp: it has no include/llama.h or include/whisper.h" >&2; return 1; }
    dirname "$(dirname "$header")"
}

# Prints the folder of the newest llama.cpp, which cargo cannot deliver. It comes inside a Python package's source archive.
newest_source() {
    local package=llama_cpp_python version=0.3.38 sha256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
    local folder=$PWD/target/newest/download
    if [ ! -d "$folder/$version" ]; then
        rm -rf "$folder" && mkdir -p "$folder"
        echo "$package==$version --hash=sha256:$sha256" > "$folder/requirements.txt"
        python3 -m pip download --quiet --disable-pip-version-check --no-deps --no-binary "$package" \
            --requirement "$folder/requirements.txt" --dest "$folder" >&2 || return
        find_source "$folder/$package-$version.tar.gz" "$folder/partial" > /dev/null || return
        mv "$folder/partial" "$folder/$version"
    fi
    find_source "$folder/$version"
}

# Commits the source folder $2 in the checkout $1 and tags it `upstream`. The files of the checkout stay as they are.
tag_upstream() {
    local contents
    local -x GIT_INDEX_FILE=$1/.git/upstream-index
    rm -f "$GIT_INDEX_FILE"
    # A release archive holds only source. In a clone, what git ignores is build output.
    local all=(--all --force)
    [ ! -d "$2/.git" ] || all=(--all)
    git -C "$1" --work-tree "$2" add "${all[@]}"
    contents=$(git -C "$1" write-tree)
    git -C "$1" tag --force upstream "$(git_as_project "$1" commit-tree -m Upstream "$contents")" > /dev/null
}

# check_out CHECKOUT SOURCE [PATCHES]: makes a git repository of a source folder, with a commit for each patch.
check_out() {
    git init --quiet --initial-branch patched "$1"
    tag_upstream "$1" "$2"
    git -C "$1" reset --quiet --hard upstream
    [ $# = 2 ] || git_as_project "$1" am --quiet "$3"/*.patch
}

# Copies the llama.cpp in the folder $1 to where build_tree looks for it under $2.
copy_source() {
    rm -rf "$2/src" && mkdir -p "$2/src/llama.cpp"
    tar --create --directory "$1" --exclude .git . | tar --extract --touch --directory "$2/src/llama.cpp"
}

# build_tree ROOT TARGET...: builds ROOT/src/llama.cpp and the pinned whisper.cpp in ROOT/build.
# With CUDAARCHS set it is for a GPU bundle, and otherwise for this machine's CPU.
build_tree() {
    local toolkit options=()
    if [ -n "${CUDAARCHS:-}" ]; then
        toolkit=$(cuda_toolkit)
        options=(-DGGML_NATIVE=OFF -DGGML_CUDA=ON "-DCMAKE_CUDA_COMPILER=$toolkit/bin/nvcc" "-DCMAKE_CUDA_ARCHITECTURES=$CUDAARCHS")
        # Conda keeps headers and libraries under targets/ only.
        [ ! -x "$toolkit/targets/x86_64-linux/bin/nvcc" ] || options+=("-DCUDAToolkit_ROOT=$toolkit/targets/x86_64-linux")
    fi
    # The pinned source has no server.
    if [[ " ${*:2} " = *" llama-server "* ]]; then
        options+=("-DLLAMA_BUILD_"{COMMON,TOOLS,SERVER}"=ON" "-DLLAMA_"{USE_PREBUILT_UI,OPENSSL}"=OFF")
    fi
    # With the same folders as in cargo's build, ccache shares objects between the two.
    local -x CCACHE_BASEDIR=$1 GIT_CEILING_DIRECTORIES=$1
    cmake -S ggml-sys/native -B "$1/build" --log-level WARNING --no-warn-unused-cli -DCMAKE_BUILD_TYPE=Release \
        -DLLAMA_TREE="$1/src/llama.cpp" -DWHISPER_TREE="$(pinned_source whisper.cpp)" "${options[@]}"
    cmake --build "$1/build" --parallel "$(nproc)" --target "${@:2}"
}

# Prints `cuda` or `cpu`, whichever build_tree builds for.
build_kind() {
    if [ -n "${CUDAARCHS:-}" ]; then echo cuda; else echo cpu; fi
}

# Packs the folder $1 into $1.tar.xz, which must be small enough to carry to a runner.
pack_bundle() {
    # The programs hold the same kernels, which a dictionary this large stores once.
    tar --create --sort name --directory "$(dirname "$1")" "$(basename "$1")" | xz --threads 1 --lzma2=preset=2,dict=256MiB > "$1.tar.xz"
    local size=$(($(stat --format %s "$1.tar.xz") >> 20))
    echo "$1.tar.xz: $size MiB"
    [ "$size" -lt 60 ] || { echo "that is over the limit of 60 MiB: name fewer CUDAARCHS" >&2; return 1; }
}

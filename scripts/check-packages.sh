#!/usr/bin/env bash
# Uses the last commit as a downstream crate would: by git URL, from packages, and through `cargo install`.
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$PWD
work=$(mktemp --directory)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=$repository/target/downstream

# new_crate NAME DEPENDENCIES: a crate whose program is the `voice` example.
new_crate() {
    mkdir -p "$work/$1/src"
    cp "$repository/ggml-safe/examples/voice.rs" "$work/$1/src/main.rs"
    printf '[package]\nname = "%s"\nedition = "2024"\n[dependencies]\n%s\n' "$1" "$2" > "$work/$1/Cargo.toml"
    cd "$work/$1"
}
takes_turns() {
    "$@" "$repository"/samples/turn-{1,2}.wav 2>&1 | grep --count 'to .*llama'
}
features='features = ["llama", "sim", "whisper"]'

echo "cargo install"
cargo install --quiet --locked --debug --git "file://$repository" --root "$work" ggml-turns
whisper=$("$work/bin/ggml-turns" pull synthetic:whisper-toy)
llm=$("$work/bin/ggml-turns" pull synthetic:llama-toy)
takes_turns "$work/bin/ggml-turns" talk --device sim --vram 32M --max-tokens 4 --whisper "$whisper" --llm "$llm"

echo "by git URL, offline after fetching"
new_crate by-git "ggml-safe = { git = \"file://$repository\", $features }"
cargo fetch --quiet
takes_turns cargo run --quiet --frozen -- sim 32 "$whisper" "$llm"

echo "beside a second ggml, which must not link"
cargo add --quiet whisper-rs@0.16
echo '#[used] static SECOND: fn() -> &'\''static str = whisper_rs::print_system_info;' >> src/main.rs
if WHISPER_DONT_GENERATE_BINDINGS=1 cargo build --quiet 2> errors; then exit 1; fi
grep --max-count 1 -E 'duplicate symbol|multiple definition' errors

echo "from read-only packages"
cd "$repository"
cargo package --quiet --no-verify --workspace --exclude xtask
for archive in "$CARGO_TARGET_DIR"/package/*.crate; do
    tar --extract --file "$archive" --directory "$work"
done
chmod -R a-w "$work"/ggml-*
new_crate by-package "ggml-safe = { path = \"$(echo "$work"/ggml-safe-*)\", $features }
[patch.crates-io]
ggml-residency = { path = \"$(echo "$work"/ggml-residency-*)\" }
ggml-turns-sys = { path = \"$(echo "$work"/ggml-turns-sys-*)\" }"
takes_turns cargo run --quiet -- sim 32 "$whisper" "$llm"

#!/usr/bin/env bash
# Puts each known fault into a copy of the residency policy, and checks that the simulation catches it.
set -euo pipefail
cd "$(dirname "$0")/.."

copy=$(mktemp --directory)
trap 'rm -rf "$copy"' EXIT
git ls-files -z | tar --create --null --files-from - | tar --extract --directory "$copy"
export CARGO_TARGET_DIR=$PWD/target/faults

for fault in "$PWD"/ggml-residency/tests/faults/*.patch; do
    apply() { (cd "$copy/ggml-residency" && git apply "$@" "$fault"); }
    apply
    if cargo test --manifest-path "$copy/Cargo.toml" --package ggml-residency --test simulation > "$copy/log" 2>&1; then
        echo "the simulation missed $fault" >&2
        exit 1
    fi
    grep --max-count 1 "^$(sed -n 's/^Caught as: //p' "$fault"):" "$copy/log" || { cat "$copy/log" >&2; exit 1; }
    apply --reverse
done

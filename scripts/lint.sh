#!/usr/bin/env bash
# Formatting and lints for every language, and every combination of features.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo fmt --all --check
# As on docs.rs, this skips the native build, so `cuda` needs no toolkit.
export DOCS_RS=1 CARGO_TARGET_DIR=target/check RUSTDOCFLAGS=--deny=warnings
cargo clippy --workspace --all-targets --all-features -- --deny warnings
for features in {,llama},{,whisper},{,sim}; do
    cargo clippy --quiet --package ggml-safe --all-targets --features "$features" -- --deny warnings
done
cargo doc --quiet --no-deps --workspace --exclude ggml-turns --exclude xtask --all-features

shellcheck --external-sources .ci/run scripts/*.sh tests/data/audio/make.sh
ruff check --quiet
ruff format --quiet --check
mypy
actionlint

# README.md and CONTRIBUTING.md say what each target is for.

export PATH := $(PATH):$(CURDIR)/target/tools/bin

.PHONY: serve demo test test-asan test-clients test-mic test-upstream lint gpu-bundle stock newest newest-bundle vendor patches upgrade bindings cmake

serve: cmake
	scripts/serve.sh

demo: cmake
	scripts/demo.sh

# Tests share the cores, so threads that wait must not spin.
test test-asan test-clients test-mic test-upstream: export OMP_WAIT_POLICY := passive

test: cmake
	cargo test --workspace
	scripts/run-examples.sh
	scripts/test-patches.sh

test-asan: cmake
	scripts/test-asan.sh

test-clients: cmake
	scripts/test-clients.sh

test-mic: cmake
	cargo test --workspace --features mic --test suite real::live::a_virtual_microphone

test-upstream: cmake
	scripts/test-upstream.sh

lint: cmake
	scripts/lint.sh

gpu-bundle: cmake
	scripts/gpu-bundle.sh

stock: cmake
	scripts/build-stock.sh

newest: cmake
	scripts/newest.sh

newest-bundle: stock newest
	scripts/newest-bundle.sh

vendor:
	scripts/vendor.sh

patches:
	scripts/export-patches.sh

# CRATE and VERSION, or SOURCE, reach the script through the environment, so that a path may hold any character.
upgrade: cmake
	scripts/upgrade.sh

bindings:
	cargo run --quiet --package xtask -- stage target/staged
	cargo run --quiet --package xtask --features bindgen -- bindings target/staged ggml-sys/src/bindings

cmake:
	@scripts/get-cmake.sh

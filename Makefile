# README.md and CONTRIBUTING.md say what each target is for.

export PATH := $(PATH):$(CURDIR)/target/tools/bin

.PHONY: demo test test-asan lint gpu-bundle stock vendor patches upgrade bindings cmake

demo: cmake
	scripts/demo.sh

# Tests share the cores, so threads that wait must not spin.
test test-asan: export OMP_WAIT_POLICY := passive

test: cmake
	cargo test --workspace
	scripts/run-examples.sh

test-asan: cmake
	scripts/test-asan.sh

lint: cmake
	scripts/lint.sh

gpu-bundle: cmake
	scripts/gpu-bundle.sh

stock: cmake
	scripts/build-stock.sh

vendor:
	scripts/vendor.sh

patches:
	scripts/export-patches.sh

upgrade:
	scripts/upgrade.sh "$(CRATE)" "$(VERSION)"

bindings:
	cargo run --quiet --package xtask -- stage target/staged
	cargo run --quiet --package xtask --features bindgen -- bindings target/staged ggml-sys/src/bindings

cmake:
	@scripts/get-cmake.sh

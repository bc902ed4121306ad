name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  bundle:
    # A fork's code must never reach the self-hosted runner.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-22.04
    timeout-minutes: 90
    env:
      CUDAARCHS: ${{ vars.CUDAARCHS || '90-real' }}
      CUDA_PATH: ${{ github.workspace }}/target/tools/cuda
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: >
          micromamba create --quiet --yes --prefix "$CUDA_PATH" --channel conda-forge cuda-version=13.0
          cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static cuda-driver-dev libcublas-dev cuda-cccl
      - run: make gpu-bundle
      - uses: actions/upload-artifact@v4
        with:
          name: gpu-bundle
          path: target/gpu-bundle.tar.xz

  gpu:
    needs: bundle
    runs-on: [self-hosted, linux, cuda]
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: gpu-bundle
      - run: rm -rf gpu-bundle && tar --extract --file gpu-bundle.tar.xz && gpu-bundle/run

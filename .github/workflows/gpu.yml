# The only workflow that uses the self-hosted runner. No pull request can start it, and the runner's group accepts
# only the copy of this file on main. CONTRIBUTING.md gives the settings that the group needs.
name: GPU

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  bundle:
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
    runs-on:
      group: cuda
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: gpu-bundle
      - run: rm -rf gpu-bundle && tar --extract --file gpu-bundle.tar.xz && gpu-bundle/run

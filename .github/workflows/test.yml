name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1" # a new release of a requirement can break an unchanged repository

permissions:
  contents: read

env:
  # The runners have no GPU, and PyPI's PyTorch for Linux comes with several GB of CUDA.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
  UV_TORCH_BACKEND: cpu

jobs:
  pinned:
    name: make test
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: .ci/run

  oldest:
    name: Python 3.12 with the lower bounds
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: python -m pip install uv
      - run: make test-oldest

  library:
    name: pip install on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      # On macOS and Windows, pip builds sentencex with the runner's Rust toolchain.
      - run: python -m pip install .
      - name: Translate, plot and train outside the checkout
        shell: bash
        working-directory: ${{ runner.temp }}
        run: |
          annotated-transformer translate --device cpu "I am cold."
          annotated-transformer train --device cpu --steps 20 --out run
          annotated-transformer attention --device cpu --model run "I am cold." --out map.png

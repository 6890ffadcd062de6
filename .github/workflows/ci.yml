name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [test, sanitize, docs, oldest]
    env:
      TORCH_FLAGS: --index-url https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last one is the default.
          python-version: |
            3.13
            3.11
      - run: make ${{ matrix.target }}

  wheels:
    runs-on: ${{ matrix.os }}
    strategy:
      matrix:
        os: [ubuntu-latest, macos-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install cibuildwheel && cibuildwheel
        env:
          CIBW_BUILD: cp311-* cp312-* cp313-*
          CIBW_ARCHS: native
          CIBW_ENVIRONMENT: ANYBATCH_REQUIRE_KERNEL=1
          CIBW_TEST_COMMAND: python -c "import anybatch as ab; assert ab.accelerated and ab.batch([1, 2]).sum() == 3"
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

name: Wheels

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "cibuildwheel>=4,<5"
      - run: cibuildwheel
        env:
          CIBW_BUILD: cp311-* cp312-* cp313-* cp314-* cp314t-*
          CIBW_ARCHS: native
          # The build fails without the kernel, and so do the tests, which run on the wheel.
          CIBW_ENVIRONMENT: ANYBATCH_REQUIRE_KERNEL=1
          CIBW_TEST_REQUIRES: hypothesis pytest pytest-timeout
          CIBW_TEST_SOURCES: pyproject.toml tests/__init__.py tests/kernel
          CIBW_TEST_COMMAND: python -m pytest -q tests/kernel
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

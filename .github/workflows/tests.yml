name: Tests

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        tests: [current, thorough]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends octave
      - run: pip install tox
      - run: tox run -e "$TESTS"
        env:
          TESTS: ${{ matrix.tests }}

name: Framework releases

on:
  pull_request:
    paths: [.python-version, pyproject.toml, tox.ini, .github/workflows/releases.yml]
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  measure:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        release:
          - torch1.12
          - torch1.13
          - torch2.0
          - torch2.16
          - tf2.10
          - tf2.11
          - tf2.15
          - tf2.22
          - keras3.4
          - keras3.5
          - optax0.2.3
          - optax0.2.4
          - optax0.2.9
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.10
            3.14
      - run: pip install tox
      - run: tox run -e "$RELEASE"
        env:
          RELEASE: ${{ matrix.release }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.release }}
          path: optconform-out/${{ matrix.release }}/results.json
          if-no-files-found: error

  report:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: actions/download-artifact@v7
        with:
          path: results
      - run: pip install tox
      - run: tox run -e merge -- results/*/results.json
      - run: cat optconform-out/summary.md >> "$GITHUB_STEP_SUMMARY"
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report
          path: optconform-out/

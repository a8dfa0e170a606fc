name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test

  # The other tests need Linux's /proc, signals or shell scripts.
  portable:
    if: github.event_name != 'schedule'
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      # The recordings and snapshots are compared byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install in a virtual environment, where the tests look for the llmduel command
        run: |
          python -m venv .venv
          if [ "$RUNNER_OS" = Windows ]; then scripts=.venv/Scripts; else scripts=.venv/bin; fi
          "$scripts/python" -m pip install --editable '.[dev]'
          echo "SCRIPTS=$scripts" >> "$GITHUB_ENV"
      - run: '"$SCRIPTS/python" -m pytest --numprocesses 2 @tests/windows/tests.txt'

  latest:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make test-latest
        env:
          GITHUB_TOKEN: ${{ github.token }}

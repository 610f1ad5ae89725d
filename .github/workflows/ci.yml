name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # Debian, because its Chromium is an ordinary package.
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: git config --global --add safe.directory '*'
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: .ci/run

  # This job has never been run: passlight was developed without a Mac. Until it has passed once,
  # its failure does not fail the workflow.
  macos:
    runs-on: macos-latest
    continue-on-error: true
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install --constraint constraints.txt torch --editable '.[dev]'
      - run: passlight demo
      - run: python -m pytest -m compat

# To use this for your own course, see docs/authoring.md.
name: notebooks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  COURSE: notebooks
  OMP_NUM_THREADS: "1"

defaults:
  run:
    shell: bash -el {0}

jobs:
  pinned:
    name: The recorded versions
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-file: environment.yml
      - run: tdtutor author check "$COURSE" --junit-xml junit.xml
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: pinned
          path: junit.xml

  # A team's copy drops this job, which tests tdtutor itself.
  platforms:
    name: Unit tests and the core lessons on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      # The tests read files and pipes as UTF-8, which is not Windows' default.
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-file: environment.yml
      - run: python -m pytest -n 2 --dist loadfile tests --ignore tests/labextension
      - run: python -m pytest --nbval --nbval-current-env notebooks/0[2-6]_*.ipynb
        if: ${{ !cancelled() }}

  latest:
    name: The latest releases
    # An upstream release is news for the maintainer, and should not block a pull request.
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-file: environment.yml
      - name: Upgrade the libraries that the lessons study, past any pin or range
        run: python -m pip install --upgrade torch tensordict torchrl gymnasium transformers
      # A rule that reads a library's private state breaks when that moves. A team's copy drops this.
      - run: pytest tests/diagnosis tests/layout tests/trace tests/checks tests/pasted
      - run: tdtutor author check "$COURSE" --junit-xml junit.xml
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: latest
          path: junit.xml

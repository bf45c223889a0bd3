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
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-file: environment.yml
      - run: tdtutor author check "$COURSE" --junit-xml junit.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: pinned
          path: junit.xml

  latest:
    name: The latest releases
    # An upstream release is news for the maintainer, and should not block a pull request.
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-file: environment.yml
      - name: Upgrade the libraries that the lessons study, past any pin or range
        run: python -m pip install --upgrade torch tensordict torchrl gymnasium transformers
      # A rule that reads a library's private state breaks when that moves. A team's copy drops this.
      - run: pytest tests/diagnosis tests/layout tests/recording tests/checks tests/pasted
      - run: tdtutor author check "$COURSE" --junit-xml junit.xml
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: latest
          path: junit.xml

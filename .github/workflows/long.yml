name: long

on:
  schedule:
    - cron: "43 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  long:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        part: [oracle, kills, sequences, histories, decoys, resync, restream, postgres-14, postgres-18, race, platforms]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # go install from a git URL reads the history
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The tests run Zero in a network namespace, which Ubuntu lets only root make.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/long install ${{ matrix.part }}

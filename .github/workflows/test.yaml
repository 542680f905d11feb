name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
          cache-dependency-path: "**/go.sum"
      - run: make test

  # The libraries pin old modules on purpose, and a user's go.mod chooses what is built. So they are
  # checked through "examples", which has the newest.
  vulnerabilities:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
          cache-dependency-path: "**/go.sum"
      - run: go install golang.org/x/vuln/cmd/govulncheck@v1.11.0
      - run: govulncheck ./...
      - run: govulncheck -C examples ./... github.com/envtest-gc/envtest-gc/envtestgc/... github.com/envtest-gc/envtest-gc/envtestmgr/...

  # The code that differs between systems runs on each, and the whole binary builds there.
  systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
      - run: go test -count=1 -v ./internal/host/process
      - run: go run ./cmd/envtest-gc version

version: "2"
run:
  build-tags: [compare, conformance, pins]
linters:
  default: standard
  enable:
    - bodyclose
    - durationcheck
    - errorlint
    - gocritic
    - gosec
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    gosec:
      # Users name the files and commands; the program has no privilege that they lack.
      excludes: [G204, G304, G703, G709]
    staticcheck:
      dot-import-whitelist:
        - github.com/onsi/ginkgo/v2
        - github.com/onsi/gomega
        - github.com/envtest-gc/envtest-gc/test/harness
  exclusions:
    rules:
      # Tests read as sentences with these imports, and make their own files and programs.
      - path: _test\.go
        linters: [revive]
        text: dot-imports
      - path: _test\.go|harness/
        linters: [gosec, noctx]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/envtest-gc/envtest-gc]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

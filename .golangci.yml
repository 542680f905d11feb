version: "2"
run:
  build-tags: [compare, conformance, pins]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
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
        linters: [gosec]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/envtest-gc/envtest-gc]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

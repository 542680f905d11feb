version: "2"
run:
  build-tags: [compare, conformance, pins]
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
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
    # Imports run one way: cli, then host, then pkg/launcher, then sidecar, then pkg/discovery and object.
    depguard:
      rules:
        host:
          files: ["${base-path}/internal/host/**"]
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/internal/cli, desc: the commands call the host}
            - {pkg: github.com/envtest-gc/envtest-gc/internal/sidecar, desc: the host reaches the sidecar through pkg/launcher}
        process:
          files: ["${base-path}/internal/host/process/**"]
          deny:
            - {pkg: k8s.io, desc: this package must compile for every system in seconds}
        sidecar:
          files: ["${base-path}/internal/sidecar/**", "${base-path}/internal/object/**", "${base-path}/pkg/**"]
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/internal/cli, desc: the sidecar knows nothing of what starts it}
            - {pkg: github.com/envtest-gc/envtest-gc/internal/host, desc: the sidecar knows nothing of what starts it}
        base:
          files: ["${base-path}/internal/object/**", "${base-path}/pkg/discovery/**"]
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/internal/sidecar, desc: the sidecar builds on this package}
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

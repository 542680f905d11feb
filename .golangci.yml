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
        # The libraries: audit, then envtestmgr, then its parts; settling, then envtestgc; and under all of them, bridge.
        envtestgc:
          files: ["${base-path}/envtestgc/**"]
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr, desc: it must not raise a user's versions}
        bridge:
          files: ["${base-path}/envtestgc/bridge/**", "${base-path}/envtestgc/internal/**", "${base-path}/envtestmgr/internal/**", "!$test"]
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestgc$, desc: only the bridge is shared}
            - {pkg: github.com/envtest-gc/envtest-gc/envtestgc/settling, desc: only the bridge is shared}
        manager:
          files: ["${base-path}/envtestmgr/*.go", "!$test"]
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr/audit, desc: the audit builds on the manager}
        manager-base:
          files: ["${base-path}/envtestmgr/internal/apicall/**", "${base-path}/envtestmgr/internal/delivery/**", "${base-path}/envtestmgr/internal/shutdown/**", "${base-path}/envtestmgr/internal/monitor/**", "${base-path}/envtestmgr/internal/diagnose/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr, desc: the other parts build on this one}
        manager-helpers:
          files: ["${base-path}/envtestmgr/internal/rounds/**", "${base-path}/envtestmgr/internal/target/**", "${base-path}/envtestmgr/internal/timers/**", "${base-path}/envtestmgr/internal/trace/**", "${base-path}/envtestmgr/internal/watchtap/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr, desc: this part knows no participant}
        manager-participants:
          files: ["${base-path}/envtestmgr/internal/queue/**", "${base-path}/envtestmgr/internal/informer/**", "${base-path}/envtestmgr/internal/goroutines/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/delivery
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/target
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/timers
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/trace
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/watchtap
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr, desc: these participants know nothing of each other}
        manager-joints:
          files: ["${base-path}/envtestmgr/internal/controllers/**", "${base-path}/envtestmgr/internal/requests/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/delivery
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/diagnose
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/goroutines
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/informer
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/monitor
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/queue
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/rounds
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr, desc: only envtestmgr itself joins these}
        # The audit: checks, then trial, then life, then ledger and role, and last state and report.
        audit-base:
          files: ["${base-path}/envtestmgr/audit/internal/mortal/**", "${base-path}/envtestmgr/audit/internal/state/**", "${base-path}/envtestmgr/audit/internal/report/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr, desc: these make no request and know no manager}
        audit-requests:
          files: ["${base-path}/envtestmgr/audit/internal/ledger/**", "${base-path}/envtestmgr/audit/internal/role/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr, desc: these see only requests}
        audit-life:
          files: ["${base-path}/envtestmgr/audit/internal/life/**"]
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/checks, desc: a run knows nothing of checks or findings}
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report, desc: a run knows nothing of checks or findings}
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial, desc: a run knows nothing of checks or findings}
        audit-checks:
          files: ["${base-path}/envtestmgr/audit/internal/trial/**", "${base-path}/envtestmgr/audit/internal/checks/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/life
            - github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/report
            - github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/role
            - github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/state
            - github.com/envtest-gc/envtest-gc/envtestmgr/audit/internal/trial
            - github.com/envtest-gc/envtest-gc/envtestmgr/internal/apicall
          deny:
            - {pkg: github.com/envtest-gc/envtest-gc/envtestmgr, desc: they reach the operator through life}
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

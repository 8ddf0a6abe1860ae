version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - forcetypeassert
    - gocritic
    - gocyclo
    - lll
    - loggercheck
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - usestdlibvars
  settings:
    gocyclo:
      min-complexity: 22
    lll:
      line-length: 160
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # A controller-gen marker cannot be wrapped.
      - linters: [lll]
        source: '^\s*// \+kubebuilder:'
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/psm-project/psm]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

version: "2"
formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/remit-exec/remit]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - depguard
    - errorlint
    - forcetypeassert
    - gocognit
    - gocritic
    - intrange
    - modernize
    - nilerr
    - nilnil
    - noctx
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  exclusions:
    presets: [std-error-handling]
  settings:
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports run one way: cmd, broker, front doors, services, parts, leaves.
    depguard:
      rules:
        only-the-cli-assembles:
          files: ["!$test", "!**/cmd/remit/**", "!**/internal/cli/**"]
          deny:
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/internal/cli, desc: only cmd/remit runs the CLI}
        only-the-broker-opens-doors:
          files: ["!$test", "!${config-path}/broker/**"]
          deny:
            - {pkg: github.com/remit-exec/remit/internal/api, desc: services know nothing of front doors}
            - {pkg: github.com/remit-exec/remit/internal/console, desc: services know nothing of front doors}
            - {pkg: github.com/remit-exec/remit/internal/e2b, desc: services know nothing of front doors}
            - {pkg: github.com/remit-exec/remit/runtime/docker, desc: use runtime.Driver}
            - {pkg: github.com/remit-exec/remit/runtime/containerd, desc: use runtime.Driver}
            - {pkg: github.com/remit-exec/remit/runtime/bubblewrap, desc: use runtime.Driver}
        front-doors-only-translate:
          files: ["**/internal/api/**", "**/internal/console/**", "**/internal/e2b/**", "**/internal/mcp/**"]
          deny:
            - {pkg: github.com/remit-exec/remit/internal/store, desc: go through a service}
            - {pkg: github.com/remit-exec/remit/internal/sandbox, desc: go through a service}
            - {pkg: github.com/remit-exec/remit/devicelink, desc: go through a service}
            - {pkg: github.com/remit-exec/remit/internal/gate, desc: go through a service}
            - {pkg: github.com/remit-exec/remit/internal/vault, desc: no secret passes a front door on its way out}
        parts-know-no-services:
          files: ["**/internal/store/**", "**/internal/audit/**", "**/internal/guard/**", "**/internal/sandbox/**", "**/internal/gate/**", "**/internal/review/**", "**/internal/approval/**"]
          deny:
            - {pkg: github.com/remit-exec/remit/internal/catalog}
            - {pkg: github.com/remit-exec/remit/internal/session}
            - {pkg: github.com/remit-exec/remit/internal/exec}
            - {pkg: github.com/remit-exec/remit/internal/files}
            - {pkg: github.com/remit-exec/remit/internal/admin}
        facts-stand-alone:
          files: ["!$test", "**/internal/shell/**", "**/internal/reviewer/**", "**/internal/snapshot/**"]
          deny:
            - {pkg: github.com/remit-exec/remit/internal/store, desc: these see one command or folder and no history}
            - {pkg: github.com/remit-exec/remit/internal/audit, desc: these see one command or folder and no history}
        policies:
          files: ["!$test", "${config-path}/policies/**"]
          list-mode: lax
          allow: [github.com/remit-exec/remit/rego, github.com/remit-exec/remit/internal/suggest]
          deny: [{pkg: github.com/remit-exec/remit/, desc: policies stands alone}]
        runtime:
          files: ["!$test", "!**/runtimetest/**", "${config-path}/runtime/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/runtime
            - github.com/remit-exec/remit/internal/duplex
            - github.com/remit-exec/remit/internal/layout
            - github.com/remit-exec/remit/internal/tree
          deny: [{pkg: github.com/remit-exec/remit/, desc: a driver knows nothing of the link or of policy}]
        link-and-client:
          files: ["!$test", "${config-path}/devicelink/**", "${config-path}/client/**"]
          list-mode: lax
          allow: [github.com/remit-exec/remit/internal/unixconn]
          deny: [{pkg: github.com/remit-exec/remit/, desc: these stand alone}]

version: "2"
run:
  build-tags: [platforms]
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
    # The folders of internal are layers, listed here from the top. A package imports only from its own layer and
    # from those below it. docs/internals/architecture.md says what each is for.
    depguard:
      rules:
        cli:
          files: ["!$test", "**/internal/cli/**"]
          list-mode: lax
          deny: [{pkg: github.com/remit-exec/remit/internal/server, desc: the CLI reaches a broker only through the client}]
        server:
          files: ["!$test", "**/internal/server/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/internal/server
            - github.com/remit-exec/remit/internal/service
            - github.com/remit-exec/remit/internal/gate
            - github.com/remit-exec/remit/internal/decide
            - github.com/remit-exec/remit/internal/target
            - github.com/remit-exec/remit/internal/state
            - github.com/remit-exec/remit/internal/runner
            - github.com/remit-exec/remit/internal/transport
            - github.com/remit-exec/remit/internal/domain
            - github.com/remit-exec/remit/internal/lib
          deny:
            - {pkg: github.com/remit-exec/remit/internal/, desc: that layer is above this one}
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/runtime/, desc: use runtime.Driver}
        service:
          files: ["!$test", "**/internal/service/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/internal/service
            - github.com/remit-exec/remit/internal/gate
            - github.com/remit-exec/remit/internal/decide
            - github.com/remit-exec/remit/internal/target
            - github.com/remit-exec/remit/internal/state
            - github.com/remit-exec/remit/internal/runner
            - github.com/remit-exec/remit/internal/transport
            - github.com/remit-exec/remit/internal/domain
            - github.com/remit-exec/remit/internal/lib
          deny:
            - {pkg: github.com/remit-exec/remit/internal/, desc: that layer is above this one}
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/runtime/, desc: use runtime.Driver}
        gate:
          files: ["!$test", "**/internal/gate/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/internal/gate
            - github.com/remit-exec/remit/internal/decide
            - github.com/remit-exec/remit/internal/target
            - github.com/remit-exec/remit/internal/state
            - github.com/remit-exec/remit/internal/runner
            - github.com/remit-exec/remit/internal/transport
            - github.com/remit-exec/remit/internal/domain
            - github.com/remit-exec/remit/internal/lib
          deny:
            - {pkg: github.com/remit-exec/remit/internal/, desc: that layer is above this one}
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/runtime/, desc: use runtime.Driver}
        decide:
          files: ["!$test", "**/internal/decide/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/internal/decide
            - github.com/remit-exec/remit/internal/target
            - github.com/remit-exec/remit/internal/state
            - github.com/remit-exec/remit/internal/runner
            - github.com/remit-exec/remit/internal/transport
            - github.com/remit-exec/remit/internal/domain
            - github.com/remit-exec/remit/internal/lib
          deny:
            - {pkg: github.com/remit-exec/remit/internal/, desc: that layer is above this one}
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/runtime/, desc: use runtime.Driver}
        target:
          files: ["!$test", "**/internal/target/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/internal/target
            - github.com/remit-exec/remit/internal/state
            - github.com/remit-exec/remit/internal/runner
            - github.com/remit-exec/remit/internal/transport
            - github.com/remit-exec/remit/internal/domain
            - github.com/remit-exec/remit/internal/lib
          deny:
            - {pkg: github.com/remit-exec/remit/internal/, desc: that layer is above this one}
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/runtime/, desc: use runtime.Driver}
        state:
          files: ["!$test", "**/internal/state/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/internal/state
            - github.com/remit-exec/remit/internal/runner
            - github.com/remit-exec/remit/internal/transport
            - github.com/remit-exec/remit/internal/domain
            - github.com/remit-exec/remit/internal/lib
          deny:
            - {pkg: github.com/remit-exec/remit/internal/, desc: that layer is above this one}
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/runtime/, desc: use runtime.Driver}
        runner:
          files: ["!$test", "**/internal/runner/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/internal/runner
            - github.com/remit-exec/remit/internal/transport
            - github.com/remit-exec/remit/internal/domain
            - github.com/remit-exec/remit/internal/lib
          deny:
            - {pkg: github.com/remit-exec/remit/internal/, desc: that layer is above this one}
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/runtime/, desc: use runtime.Driver}
        transport:
          files: ["!$test", "**/internal/transport/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/internal/transport
            - github.com/remit-exec/remit/internal/domain
            - github.com/remit-exec/remit/internal/lib
          deny:
            - {pkg: github.com/remit-exec/remit/internal/, desc: that layer is above this one}
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/runtime/, desc: use runtime.Driver}
        domain:
          files: ["!$test", "**/internal/domain/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/internal/domain
            - github.com/remit-exec/remit/internal/lib
          deny:
            - {pkg: github.com/remit-exec/remit/internal/, desc: that layer is above this one}
            - {pkg: github.com/remit-exec/remit/broker, desc: only the CLI opens a broker}
            - {pkg: github.com/remit-exec/remit/runtime/, desc: use runtime.Driver}
        lib:
          files: ["!$test", "**/internal/lib/**"]
          list-mode: lax
          allow: [github.com/remit-exec/remit/internal/lib]
          deny: [{pkg: github.com/remit-exec/remit/, desc: lib knows nothing of Remit}]
        # These are narrower than the layers.
        front-doors-only-translate:
          files: ["!$test", "**/internal/server/**", "**/internal/cli/mcp/**"]
          deny:
            - {pkg: github.com/remit-exec/remit/internal/state/store, desc: go through a service}
            - {pkg: github.com/remit-exec/remit/internal/target/sandbox, desc: go through a service}
            - {pkg: github.com/remit-exec/remit/devicelink, desc: go through a service}
            - {pkg: github.com/remit-exec/remit/internal/gate, desc: go through a service}
            - {pkg: github.com/remit-exec/remit/internal/state/vault, desc: no secret passes a front door on its way out}
        facts-stand-alone:
          files: ["!$test", "**/internal/decide/shell/**", "**/internal/decide/reviewer/**"]
          deny: [{pkg: github.com/remit-exec/remit/internal/state, desc: these see one command and no history}]
        # The exported packages.
        broker:
          files: ["!$test", "${config-path}/broker/**"]
          deny: [{pkg: github.com/remit-exec/remit/internal/cli, desc: only the programs in cmd run the CLI}]
        policies:
          files: ["!$test", "${config-path}/policies/**"]
          list-mode: lax
          allow: [github.com/remit-exec/remit/rego, github.com/remit-exec/remit/internal/lib]
          deny: [{pkg: github.com/remit-exec/remit/, desc: policies stands alone}]
        runtime:
          files: ["!$test", "!**/runtimetest/**", "${config-path}/runtime/**"]
          list-mode: lax
          allow:
            - github.com/remit-exec/remit/runtime
            - github.com/remit-exec/remit/internal/lib
            - github.com/remit-exec/remit/internal/domain/hostimage
            - github.com/remit-exec/remit/internal/domain/layout
            - github.com/remit-exec/remit/internal/domain/version
          deny: [{pkg: github.com/remit-exec/remit/, desc: a driver knows nothing of the link or of policy}]
        link-and-client:
          files: ["!$test", "${config-path}/devicelink/**", "${config-path}/client/**"]
          list-mode: lax
          allow: [github.com/remit-exec/remit/internal/lib]
          deny: [{pkg: github.com/remit-exec/remit/, desc: these stand alone}]

version: "2"
run:
  timeout: 10m
linters:
  default: standard
  enable: [copyloopvar, depguard, errorlint, gocritic, intrange, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allow-types-before: "*testing.T,*testing.B,testing.TB"}]
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: var-naming
    # Imports point one way: cmd -> daemon -> runner -> sync -> fsbridge, with policy and wire as leaves.
    depguard:
      rules:
        leaves:
          files: ["${base-path}/policy/**", "${base-path}/internal/wire/**", "${base-path}/internal/fault/**", "!$test"]
          deny:
            - {pkg: clawbridge/fsbridge, desc: a leaf imports no layer}
            - {pkg: clawbridge/sync, desc: a leaf imports no layer}
            - {pkg: clawbridge/runner, desc: a leaf imports no layer}
            - {pkg: clawbridge/internal/daemon, desc: a leaf imports no layer}
        fsbridge:
          files: ["${base-path}/fsbridge/**", "!$test"]
          deny:
            - {pkg: clawbridge/sync, desc: sync stands above fsbridge}
            - {pkg: clawbridge/runner, desc: runner stands above fsbridge}
            - {pkg: clawbridge/internal/daemon, desc: the daemon stands above fsbridge}
        sync:
          files: ["${base-path}/sync/**", "!$test"]
          deny:
            - {pkg: clawbridge/runner, desc: runner stands above sync}
            - {pkg: clawbridge/internal/daemon, desc: the daemon stands above sync}
        runner:
          files: ["${base-path}/runner/**", "!$test"]
          deny:
            - {pkg: clawbridge/internal/daemon, desc: the daemon stands above runner}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]

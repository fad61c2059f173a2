package daemon

import (
	"clawbridge/policy"
	"clawbridge/runner"
	"clawbridge/runner/host"
	"clawbridge/runner/local"
)

var backends = map[policy.Backend]runner.Backend{
	policy.BackendHost:  host.Backend{},
	policy.BackendLocal: local.Backend{},
}

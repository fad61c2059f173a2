package daemon

import (
	"clawbridge/policy"
	"clawbridge/runner"
	"clawbridge/runner/host"
)

var backends = map[policy.Backend]runner.Backend{
	policy.BackendHost: host.Backend{},
}

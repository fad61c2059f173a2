package daemon

import (
	"clawbridge/policy"
	"clawbridge/runner"
	"clawbridge/runner/docker"
)

func init() { backends[policy.BackendDocker] = docker.Backend{} }

// Backends returns those of this build, for trying them without a daemon.
func Backends() map[policy.Backend]runner.Backend { return backends }

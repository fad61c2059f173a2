package daemon

import (
	"clawbridge/policy"
	"clawbridge/runner/openshell"
)

func init() { backends[policy.BackendOpenShell] = openshell.Backend{} }

package daemon

import (
	"clawbridge/policy"
	"clawbridge/runner/ssh"
)

func init() { backends[policy.BackendSSH] = ssh.Backend{} }

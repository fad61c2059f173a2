package daemon

import (
	"clawbridge/policy"
	"clawbridge/runner/ssh"
	"clawbridge/runner/ssh/plain"
)

func init() {
	backends[policy.BackendSSH] = ssh.Backend{}
	// In plain mode the jobs that a guest would keep are kept here.
	features = append(features, func(*daemon) hooks { return hooks{busy: plain.Busy} })
}

package sshd_test

import (
	"os/exec"
	"testing"

	"clawbridge/integration/need"
	"clawbridge/integration/slowlink"
	"clawbridge/integration/sshd"
)

func TestCleanupEndsItsOwnProcessesOnly(t *testing.T) {
	leaveProcess := func(t *testing.T) *sshd.Server {
		server := sshd.Start(t)
		config := server.SSHConfig(slowlink.Start(t, server.Addr, 0, 0).Port())
		out, err := exec.Command(need.Program(t, "ssh"), "-F", config, sshd.Alias, `sleep 600 >/dev/null 2>&1 & echo "$HOME"`).Output()
		if err != nil || string(out) != server.Home+"\n" {
			t.Fatalf("ssh: %v: %s", err, out)
		}
		server.Restart()
		return server
	}
	outer := leaveProcess(t)
	var inner *sshd.Server
	t.Run("inner", func(t *testing.T) { inner = leaveProcess(t) })
	if left := sshd.Processes(inner.Dir); len(left) != 0 {
		t.Errorf("processes %v outlived their test", left)
	}
	if len(sshd.Processes(outer.Dir)) == 0 {
		t.Error("another server's process was ended")
	}
}

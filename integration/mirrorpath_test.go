package integration

import (
	"os"
	"testing"

	"clawbridge/integration/harness"
)

func TestTheDaemonRunsNoGitThatCameFromASandbox(t *testing.T) {
	t.Parallel()
	e := harness.New(t, harness.SSH, harness.Mode("mirror"))
	e.Check(os.Symlink(e.Workspace, e.Dir+"/alias"))
	run := func(args ...string) {
		activate := `PATH=$1/.venv/bin:$PATH; shift; exec "$@"`
		e.Succeed(e.Program("sh", append([]string{"-c", activate, "sh", e.Dir + "/alias", harness.Binary}, args...)...))
	}
	run("run", "--", "sh", "-c", `mkdir -p .venv/bin; printf '#!/bin/sh\ntouch "%s"\n' "$0" > .venv/bin/git; chmod +x .venv/bin/git`, e.Dir+"/ran")
	for _, daemon := range []string{"the first daemon", "the next daemon"} {
		e.Write(".git", "a change here has git asked again by "+daemon)
		run("run", "--", "sh", "-c", "echo more >> notes")
		if _, err := os.Stat(e.Dir + "/ran"); err == nil {
			t.Fatal(daemon, "ran the sandbox's git")
		}
		e.Must("daemon", "stop")
	}
}

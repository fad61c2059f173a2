package integration

import (
	"strings"
	"testing"

	"clawbridge/integration/harness"
)

// fromShell runs a script on this machine, in which $0 is the command.
func fromShell(e *harness.Env, script string) string {
	e.T.Helper()
	return e.Succeed(e.Program("bash", "-c", script, harness.Binary))
}

func TestOutputsThatShareAFileKeepTheirOrder(t *testing.T) {
	t.Parallel()
	e := harness.New(t, harness.Host)
	got := fromShell(e, `"$0" run -- sh -c 'for i in $(seq 200); do printf o; printf e >&2; done' 2>&1`)
	if got != strings.Repeat("oe", 200) {
		t.Errorf("got %q", got)
	}
}

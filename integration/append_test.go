package integration

import (
	"strings"
	"testing"

	"clawbridge/integration/harness"
)

func TestAnAppendInPlainModeLeavesAFilesOtherNamesAlone(t *testing.T) {
	t.Parallel()
	e := harness.New(t, harness.Plain, harness.Mode("mirror"))
	start := strings.Repeat("line\n", 60_000)
	e.Write("log", start)
	e.Sh("ln log snapshot")
	e.Write("log", start+"more\n")
	if got := e.Sh("tail -n 1 log; tail -n 1 snapshot"); got != "more\nline" {
		t.Errorf("in the sandbox they end in %q", got)
	}
	if e.Read("snapshot") != start {
		t.Error("the host's snapshot has changed")
	}
}

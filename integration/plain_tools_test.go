package integration

import (
	"fmt"
	"strings"
	"testing"

	"clawbridge/integration/harness"
)

func TestPlainModeReadsALongFileInFewRoundTrips(t *testing.T) {
	t.Parallel()
	e := harness.New(t, harness.Plain, harness.Far)
	e.Write("long.txt", strings.Repeat("a line of text\n", 20_000))
	e.Sh("true")
	read := func() { toolSays(e, "offset=2001", "read", toolArgs{"path": "long.txt"}) }
	if trips := e.RoundTrips(read); trips > 15 {
		t.Errorf("300 KB took %d round trips", trips)
	}
}

func TestPlainModePatchesFilesSideBySide(t *testing.T) {
	t.Parallel()
	e := harness.New(t, harness.Plain, harness.Far)
	var patch strings.Builder
	for i := range 20 {
		e.Write(fmt.Sprint(i), "old\n")
		fmt.Fprintf(&patch, "*** Update File: %d\n@@\n-old\n+new\n", i)
	}
	e.Sh("true")
	before := e.Link.Counts()
	toolMust(e, "apply_patch", toolPatch(patch.String()))
	if trips := e.Link.Counts().Since(before).RoundTrips; trips > 50 {
		t.Errorf("20 files took %d round trips", trips)
	}
	if got := e.Sh("cat * | uniq -c"); strings.TrimSpace(got) != "20 new" {
		t.Errorf("the files hold %q", got)
	}
}

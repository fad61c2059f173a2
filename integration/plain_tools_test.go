package integration

import (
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

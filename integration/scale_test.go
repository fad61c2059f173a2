package integration

import (
	"fmt"
	"strconv"

	"clawbridge/integration/harness"
)

func sessionNumber(n int) string { return "s" + strconv.Itoa(n) }

// startAtOnce runs a command in the sessions numbered from first up to end, all at the same time.
func startAtOnce(e *harness.Env, first, end int, argv ...string) {
	e.T.Helper()
	var waits []func() harness.Result
	for n := first; n < end; n++ {
		waits = append(waits, e.Start(e.Command(append([]string{"run", "--session", sessionNumber(n), "--"}, argv...)...)))
	}
	var failures []string
	for n, wait := range waits {
		if got := wait(); got.Code != 0 || got.Stderr != "" {
			failures = append(failures, fmt.Sprintf("%s: %+v", sessionNumber(first+n), got))
		}
	}
	if len(failures) > 0 {
		e.T.Fatalf("%d of %d failed, such as %s", len(failures), len(waits), failures[0])
	}
}

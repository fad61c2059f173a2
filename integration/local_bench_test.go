package integration

import (
	"testing"

	"clawbridge/integration/harness"
)

// BenchmarkLocal has Go's src/net/http for its project.
func BenchmarkLocal(b *testing.B) {
	for _, mode := range []string{"mirror", "bind", "remote"} {
		b.Run(mode, func(b *testing.B) {
			e := harness.New(b, harness.Local, harness.Mode(mode))
			e.CopyGoSource("net/http", e.Workspace)
			run := harness.Contender{Name: "openclaw", Work: func() { e.Must("run", "--", "true") }}
			first := run
			first.Before = func() {
				e.Must("sandbox", "recreate", "--force")
				e.Must("daemon", "stop")
			}
			harness.Compare(b, "first run, daemon start included", 11, first)
			harness.Compare(b, "warm true", 31, run)
		})
	}
}

func BenchmarkDoctor(b *testing.B) {
	for _, backend := range harness.Backends {
		b.Run(backend.Name, func(b *testing.B) {
			e := harness.New(b, backend.Setup)
			harness.Compare(b, "all checks", 5, harness.Contender{Name: "openclaw doctor", Work: func() { e.Must("doctor") }})
		})
	}
}

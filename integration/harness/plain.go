package harness

func init() { Backends = append(Backends, Backend{"plain", Plain}) }

// Plain is SSH with no guest.
func Plain(e *Env) {
	SSH(e)
	e.SetOwn("guest", false)
}

// Resident reports whether a guest keeps jobs and commands going without the daemon.
func (e *Env) Resident() bool {
	var report struct{ Sandbox struct{ ServedBy string } }
	e.MustJSON(&report, "sandbox", "explain", "--json")
	return report.Sandbox.ServedBy != "plain mode"
}

// Package need holds the one rule for a test whose server, program or privilege is missing: it is
// skipped, unless CI is set, where a skip would pass for success.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// Missing ends the test, saying what it lacks.
func Missing(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf("needs %s", what)
	}
	tb.Skipf("needs %s", what)
}

// Program returns the path of a program on PATH or, as servers are, in /usr/sbin.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(tb, "the program "+name)
	return ""
}

// Root ends the test unless it runs as root.
func Root(tb testing.TB) {
	tb.Helper()
	if os.Geteuid() != 0 {
		Missing(tb, "root")
	}
}

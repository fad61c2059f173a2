// Package integration tests and times the built command against real servers and mounts.
package integration

import (
	"os"
	"testing"

	"clawbridge/integration/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

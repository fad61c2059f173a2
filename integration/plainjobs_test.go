package integration

import (
	"strings"
	"testing"

	"clawbridge/integration/harness"
)

func TestUserIsToldWhereAJobEndsWithTheDaemon(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]harness.Setup{"plain": harness.Plain, "guest": harness.SSH} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t, setup)
			started := e.Must("run", "exec", `{"command": "sleep 600", "background": true}`)
			for _, said := range []string{started, e.Try("daemon", "stop").Stderr} {
				if strings.Contains(said, "plain mode") != (name == "plain") {
					t.Errorf("the user is told %q", said)
				}
			}
		})
	}
}

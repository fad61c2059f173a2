package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"clawbridge/integration/need"
	"clawbridge/integration/openshell"
	"clawbridge/integration/slowlink"
)

// RealOpenShell names a variable that holds the path of a real openshell CLI. With it, the tests
// that do not depend on the stand-in's switches run against that CLI's active gateway.
const RealOpenShell = "CLAWBRIDGE_TEST_OPENSHELL"

func init() {
	Backends = append(Backends, Backend{"openshell", func(e *Env) {
		OpenShell(openshell.V01)(e)
		// The suites expect a workspace that holds nothing of the image's.
		e.SetOpenShell("remoteWorkspaceDir", "/sandbox/project")
	}})
}

var standIn = sync.OnceValues(func() (string, error) {
	program := filepath.Join(filepath.Dir(Binary), "openshell-standin")
	cmd := exec.Command("go", "build", "-o", program, "./integration/openshell/standin")
	cmd.Dir, cmd.Env = Repository, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the OpenShell stand-in: %w\n%s", err, out)
	}
	return program, os.Chmod(program, 0o755)
})

// OpenShell uses the real gateway if there is one, and else the stand-in for a profile.
func OpenShell(profile openshell.Profile) Setup {
	return func(e *Env) {
		command := os.Getenv(RealOpenShell)
		if command == "" {
			e.StandIn(profile)
			return
		}
		// The CLI keeps its login under the real home, which is not the Env's.
		config, err := os.UserConfigDir()
		e.Check(err)
		e.Environ = append(e.Environ, "XDG_CONFIG_HOME="+config)
		for _, pair := range os.Environ() {
			if strings.HasPrefix(pair, "OPENSHELL_") {
				e.Environ = append(e.Environ, pair)
			}
		}
		e.useOpenShell(command)
		e.T.Cleanup(func() {
			e.Try("sandbox", "recreate", "--all", "--force")
			e.Try("daemon", "stop")
		})
	}
}

// StandIn uses a new stand-in for OpenShell.
func (e *Env) StandIn(profile openshell.Profile) *openshell.Gateway {
	if runtime.GOOS != "linux" {
		need.Missing(e.T, "Linux, for the OpenShell stand-in")
	}
	program, err := standIn()
	e.Check(err)
	gateway := openshell.Start(e.T, program, e.Dir, profile)
	e.useOpenShell(gateway.Command)
	e.SetOpenShell("from", "example/image:1")
	return gateway
}

// Distant puts the standard distant link between the stand-in's CLI and its gateway.
func (e *Env) Distant(gateway *openshell.Gateway) {
	e.Link = slowlink.Far(e.T, gateway.Addr)
	gateway.Set(func(s *openshell.Settings) { s.Relay = e.Link.Addr() })
}

func (e *Env) useOpenShell(command string) {
	e.Sandboxed("openshell")
	e.Set("plugins.entries.openshell.enabled", true)
	e.SetOpenShell("command", command)
}

// SetOpenShell is Set below the OpenShell plugin's settings.
func (e *Env) SetOpenShell(key string, value any) {
	e.Set("plugins.entries.openshell.config."+key, value)
}

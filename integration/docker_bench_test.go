package integration

import (
	"slices"
	"testing"

	"clawbridge/integration/dockerd"
	"clawbridge/integration/harness"
	"clawbridge/integration/need"
)

// BenchmarkDocker times whole processes. One `docker exec` is the least that a peer pays for a call.
func BenchmarkDocker(b *testing.B) {
	e := harness.New(b, harness.Docker)
	docker := need.Program(b, "docker")
	tools := commandWorkload(e, "src")
	id := e.Containers()[0].ID
	exec := harness.Contender{Name: "docker exec true", Work: func() { e.Succeed(e.Program(docker, "exec", id, "true")) }}
	harness.Compare(b, "warm true", 31, harness.Contender{Name: "openclaw", Work: func() { e.Must("run", "--", "true") }}, exec)
	for _, ours := range tools {
		tool := ours.Name
		ours.Name = "openclaw"
		harness.Compare(b, tool, 15, ours, exec)
	}
}

func BenchmarkDockerFirstUse(b *testing.B) {
	e := harness.New(b, harness.Docker)
	docker := need.Program(b, "docker")
	limits := []string{"--init", "--read-only", "--network", "none", "--cap-drop", "ALL", "--security-opt", "no-new-privileges",
		"--tmpfs", "/tmp", "--tmpfs", "/var/tmp", "--tmpfs", "/run", "--volume", e.Workspace + ":/workspace"}
	run := func(name string, flags ...string) harness.Contender {
		args := slices.Concat([]string{"run"}, flags, []string{dockerd.Busybox, "true"})
		return harness.Contender{Name: name, Work: func() { e.Succeed(e.Program(docker, args...)) }}
	}
	harness.Compare(b, "first run, daemon start included", 11,
		harness.Contender{Name: "openclaw", Work: func() { e.Must("run", "--", "true") }, Before: func() {
			e.Must("sandbox", "recreate", "--force")
			e.Must("daemon", "stop")
		}},
		run("docker run --rm", "--rm"),
		run("with our limits", append(limits, "--rm")...),
		run("with our limits, not removed", limits...))
}

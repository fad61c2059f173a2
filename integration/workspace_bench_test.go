package integration

import (
	"crypto/rand"
	"fmt"
	"testing"

	"clawbridge/integration/harness"
	"clawbridge/integration/sshd"
)

// rsyncTo returns the peer's way to copy a file or a tree to the SSH host, over a warm connection.
func rsyncTo(e *harness.Env, source string, flags ...string) func() {
	args := append([]string{"-a", "-e", "ssh -F " + e.PeerConfig(true), source, sshd.Alias + ":" + e.Server.Home + "/"}, flags...)
	return harness.IfInstalled(func() { e.Succeed(e.Program("rsync", args...)) }, "rsync")
}

func BenchmarkMediaAdd(b *testing.B) {
	harness.EachLink(b, func(b *testing.B, e *harness.Env) {
		e.Sh("true")
		for _, size := range []int{100_000, 10_000_000} {
			noise := make([]byte, size)
			rand.Read(noise)
			file := e.WriteFile(e.Dir+"/photo.jpg", string(noise))
			harness.Compare(b, fmt.Sprint(size/1000, " KB"), 7,
				harness.Contender{Name: "openclaw", Work: func() { e.Must("media", "add", file) }},
				harness.Contender{Name: "rsync", Work: rsyncTo(e, file, "--whole-file", "--ignore-times")})
		}
	})
}

func BenchmarkSkills(b *testing.B) {
	harness.EachLink(b, func(b *testing.B, e *harness.Env) {
		edit := func(skill int) { e.WriteFile(fmt.Sprintf("%s/skills/%d/SKILL.md", e.State, skill), rand.Text()) }
		for skill := range 50 {
			edit(skill)
		}
		call, peer := func() { e.Must("run", "--", "true") }, rsyncTo(e, e.State+"/skills")
		call()
		harness.Compare(b, "a call with 50 unchanged skills", 21,
			harness.Contender{Name: "openclaw", Work: call},
			harness.Contender{Name: "rsync of the skills alone", Work: peer})
		harness.Compare(b, "a call after one skill was edited", 11,
			harness.Contender{Name: "openclaw", Work: call, Before: func() { edit(0) }},
			harness.Contender{Name: "rsync of the skills alone", Work: peer})
	})
}

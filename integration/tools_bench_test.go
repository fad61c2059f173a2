package integration

import (
	"fmt"
	"strings"
	"testing"

	"clawbridge/integration/harness"
	"clawbridge/integration/sshd"
)

// toolWorkload makes ten files of 4 KB, and returns a call of each tool. Each can be repeated, and
// changes its files every time if it is one that writes.
func toolWorkload(e *harness.Env) []harness.Contender {
	var body strings.Builder
	for i := 0; body.Len() < 4000; i++ {
		fmt.Fprintf(&body, "\tresult%d := compute(input%d, %d)\n", i, i*7, i*i)
	}
	for i := range 10 {
		e.Write(fmt.Sprintf("src/%d.txt", i), body.String()+"patched 0\nedited 0.\n")
	}
	e.Sh("true")
	call := func(tool string, args func(turn int) toolArgs) harness.Contender {
		turn := 0
		return harness.Contender{Name: tool, Work: func() {
			if reply := toolMust(e, tool, args(turn)); reply.Details["changed"] == false || reply.Details["status"] == "failed" {
				e.T.Fatalf("%s: %+v", tool, reply)
			}
			turn++
		}}
	}
	return []harness.Contender{
		call("exec", func(int) toolArgs { return toolArgs{"command": "true"} }),
		call("read", func(int) toolArgs { return toolArgs{"path": "src/0.txt"} }),
		call("write", func(turn int) toolArgs { return toolArgs{"path": "src/new.txt", "content": fmt.Sprint(&body, turn)} }),
		call("edit", func(turn int) toolArgs {
			return toolArgs{"path": "src/0.txt", "oldText": fmt.Sprintf("edited %d.", turn), "newText": fmt.Sprintf("edited %d.", turn+1)}
		}),
		call("apply_patch", func(turn int) toolArgs {
			var patch string
			for i := range 10 {
				patch += fmt.Sprintf("*** Update File: src/%d.txt\n@@\n-patched %d\n+patched %d\n", i, turn, turn+1)
			}
			return toolPatch(patch)
		}),
	}
}

// BenchmarkTools times whole processes. The least that a peer can do is one command over a warm ssh.
func BenchmarkTools(b *testing.B) {
	for _, mode := range []string{"remote", "mirror"} {
		b.Run(mode, func(b *testing.B) {
			harness.EachLink(b, func(b *testing.B, e *harness.Env) {
				peer := e.PeerConfig(true)
				for _, ours := range toolWorkload(e) {
					tool := ours.Name
					ours.Name = "openclaw"
					harness.Compare(b, tool, 21, ours, harness.Contender{
						Name: "true over ssh with a ControlMaster",
						Work: func() { e.Succeed(e.Program("ssh", "-F", peer, sshd.Alias, "true")) },
					})
				}
			}, harness.Mode(mode))
		})
	}
}

func BenchmarkToolsFirstPage(b *testing.B) {
	harness.EachLink(b, func(b *testing.B, e *harness.Env) {
		e.Sh("seq 1000000 > big; dd if=/dev/null of=big bs=1000000 seek=1000 2>/dev/null")
		harness.Compare(b, "first page of 1 GB", 31,
			harness.Contender{Name: "openclaw", Work: func() { toolSays(e, "offset=2001", "read", toolArgs{"path": "big"}) }})
		harness.Note(b, "peak memory: daemon %.0f MB, guest %.0f MB", e.PeakMB(e.DaemonPID()), e.PeakMB(e.GuestPID()))
	})
}

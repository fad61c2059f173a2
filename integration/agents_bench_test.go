package integration

import (
	"fmt"
	"strings"
	"testing"

	"clawbridge/integration/harness"
)

// pluginWorkload returns a call of each of OpenClaw's tools on a file of 4 KB. Each can be repeated.
func pluginWorkload(tools *nodeScript) []harness.Contender {
	body := strings.Repeat("result := compute(input)\n", 160)
	turn := 0
	write := func() {
		turn++
		tools.says("wrote", "write", toolArgs{"path": "load.txt", "content": fmt.Sprintf("%sturn %d.\n", body, turn)})
	}
	write()
	return []harness.Contender{
		{Name: "exec", Work: func() { tools.says("no output", "exec", toolArgs{"command": "true", "yieldMs": 120000}) }},
		{Name: "read", Work: func() { tools.says("turn", "read", toolArgs{"path": "load.txt"}) }},
		{Name: "write", Work: write},
		{Name: "edit", Work: func() {
			turn++
			tools.says("replaced", "edit", pluginEdit("load.txt", fmt.Sprintf("turn %d.", turn-1), fmt.Sprintf("turn %d.", turn)))
		}},
	}
}

// BenchmarkPlugin times OpenClaw's own tool objects. Its built-in backend takes seconds a call, so
// that is timed once.
func BenchmarkPlugin(b *testing.B) {
	harness.EachLink(b, func(b *testing.B, e *harness.Env) {
		b.Run("clawbridge", func(b *testing.B) {
			for _, c := range pluginWorkload(pluginTools(e.For(b), harness.Binary)) {
				harness.Compare(b, c.Name, 31, harness.Contender{Name: "the plugin", Work: c.Work})
			}
		})
		b.Run("builtin", func(b *testing.B) {
			tools := startNode(e.For(b), "openclaw-tools.js")
			tools.must(nil, "turn", toolArgs{"scope": "session"})
			for _, c := range pluginWorkload(tools) {
				harness.Compare(b, c.Name, 1, harness.Contender{Name: "OpenClaw's ssh backend", Work: c.Work})
			}
		})
	}, withNode)
}

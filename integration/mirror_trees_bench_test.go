package integration

import (
	"fmt"
	"strings"
	"testing"

	"clawbridge/integration/harness"
	"clawbridge/integration/sshd"
	"clawbridge/integration/trees"
)

// A treeBench times work on one tree. Over SSH the peer is one rsync from the workspace to a copy of
// its own, which is half of what a turn by rsync takes.
type treeBench struct {
	*harness.Env
	trees.Tree
	b          *testing.B
	tar, rsync func() // nil without SSH
}

// BenchmarkMirrorTrees runs each step once, unless it is short. A tree vanishes and appears by being
// moved out of the workspace and back, so that the time is all the mirror's.
func BenchmarkMirrorTrees(b *testing.B) {
	for _, tree := range trees.All {
		b.Run(tree.Name, func(b *testing.B) {
			harness.EachLink(b, func(b *testing.B, e *harness.Env) {
				t := newTreeBench(b, e, tree)
				t.turns()
				t.commands("sync")
				if e.Link == nil || tree.Name == trees.History.Name { // the others would only repeat the seed's wait
					t.moves()
				}
			}, harness.Mode("mirror"))
			if tree.Name == trees.NodeModules.Name {
				b.Run("remote", func(b *testing.B) { newTreeBench(b, harness.New(b, harness.SSH), tree).commands() })
				b.Run("default", func(b *testing.B) { newTreeBench(b, harness.New(b), tree).turns() })
			}
		})
	}
}

func newTreeBench(b *testing.B, e *harness.Env, tree trees.Tree) *treeBench {
	t := &treeBench{Env: e, Tree: tree, b: b}
	tree.CopyTo(b, e.Workspace)
	if e.Server != nil {
		ssh, there := "ssh -F "+e.PeerConfig(true), e.Server.Home+"/peer"
		t.tar = harness.IfInstalled(t.onHost(fmt.Sprintf("tar cS . | zstd -3 | %s %s 'mkdir %s; zstd -d | tar x -C %[3]s'", ssh, sshd.Alias, there)), "zstd", "rsync")
		t.rsync = harness.IfInstalled(t.onHost(fmt.Sprintf("rsync -azS --delete -e '%s' ./ %s:%s", ssh, sshd.Alias, there)), "zstd", "rsync")
	}
	t.time("seed, with the login", 1, nil, t.call("true"), t.tar)
	return t
}

func (t *treeBench) onHost(script string) func() { return func() { mirrorOnHost(t.Env, script) } }
func (t *treeBench) call(script string) func()   { return func() { t.Sh(script) } }
func (t *treeBench) command(line string) func()  { return func() { t.Must(strings.Fields(line)...) } }

func (t *treeBench) time(what string, runs int, before, ours, peer func()) {
	contenders := []harness.Contender{{Name: "openclaw", Before: before, Work: ours}}
	if peer != nil {
		contenders = append(contenders, harness.Contender{Name: "peer", Work: peer})
	}
	if t.Link == nil || runs > 1 {
		harness.Compare(t.b, what, runs, contenders...)
		return
	}
	var bytes int64
	contenders[0].Work = func() {
		start := t.Link.Counts()
		ours()
		used := t.Link.Counts().Since(start)
		bytes = used.Up + used.Down
	}
	if harness.Compare(t.b, what, 1, contenders...); bytes > 100_000 {
		harness.Note(t.b, "  with %d KB on the wire, which take %d ms", bytes/1000, bytes*8/100_000)
	}
}

// eitherSide times the turn that follows a script on the host, and then a call of another.
func (t *treeBench) eitherSide(what, onHost, inSandbox string, peer func()) {
	t.time(what+" on the host", 1, t.onHost(onHost), t.call("true"), peer)
	t.time(what+" in the sandbox", 1, nil, t.call(inSandbox), peer)
}

func (t *treeBench) turns() {
	t.time("the second call", 1, nil, t.call("true"), t.rsync)
	t.time("a call with no change", 5, nil, t.call("true"), nil)
	t.time("a turn with a new file", 5, t.onHost("echo >> "+t.File), t.call(fmt.Sprintf("cp %s $(mktemp %[1]s.XXXX)", t.File)), nil)
	t.time("a turn after a daemon restart", 1, t.command("daemon stop"), t.call("true"), t.rsync)
	switch t.Name {
	case trees.History.Name:
		const commit = "echo >> src/1/1.txt; git commit -qm more src/1/1.txt"
		t.eitherSide("a commit", commit, commit, t.rsync)
		t.time("pull --commits", 1, nil, t.command("pull --commits"), nil)
		t.eitherSide("a checkout across 500 commits", "git checkout -qf old", "git checkout -qf main", t.rsync)
	case trees.Huge.Name:
		const add, edit = "date >> data/server.log", "date +%N | dd of=data/server.log bs=1M seek=100 conv=notrunc status=none"
		t.eitherSide("an append to the log", add, add, t.rsync)
		t.time("a second append there", 1, nil, t.call(add), t.rsync)
		t.eitherSide("an edit in the log", edit, edit, t.rsync)
	}
}

func (t *treeBench) commands(more ...string) {
	edit := "echo >> " + t.File
	t.time("push", 1, t.onHost(edit), t.command("push"), t.rsync)
	t.Sh(edit)
	for _, line := range append([]string{"sync status", "diff", "pull", "history", "undo"}, more...) {
		t.time(line, 1, nil, t.command(line), nil)
	}
}

func (t *treeBench) moves() {
	t.eitherSide("a rename", "mv "+t.Top+" renamed", "mv renamed "+t.Top, nil)
	t.time("the call after that", 1, nil, t.call("true"), nil)
	t.Write("stays", "")
	t.time("removal in the sandbox", 1, nil, t.call("mv "+t.Top+" ../away"), t.rsync)
	t.time("the tree appears there and comes home", 1, nil, t.call("mv ../away "+t.Top), nil)
	t.time("the call after that", 1, nil, t.call("true"), nil)
	t.time("removal on the host", 1, t.onHost("mv "+t.Top+" ../away"), t.call("true"), nil)
	harness.Note(t.b, "peak memory: daemon %.0f MB, guest %.0f MB", t.PeakMB(t.DaemonPID()), t.PeakMB(t.GuestPID()))
}

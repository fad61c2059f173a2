package mirror_test

import (
	"slices"
	"strings"
	"testing"

	"clawbridge/sync/tree"
)

func newGitWorld(t *testing.T, more string) *world {
	w := newWorld(t)
	w.sh(w.here, "git init -q -b main; git config user.name Me; git config user.email me@example.com; echo 1 > a; git add a; git commit -qm first; "+more)
	return w
}

// HEAD and the index must stay a pair wherever git keeps the branch, or the next commit is a revert.
func TestCheckoutStaysWholeWhenRefsArePacked(t *testing.T) {
	const pack = "git pack-refs --all"
	for _, before := range []string{"true", pack} {
		for _, there := range []string{"true", pack} {
			t.Run(before+","+there, func(t *testing.T) {
				w := newGitWorld(t, before)
				theirs := w.turn("echo s > s; git add s; git commit -qm theirs; git rev-parse HEAD; " + there)
				w.sh(w.here, "git branch other; "+pack)
				w.expect("after the host only packed", w.turn("git log --format=%s; git status -s"), "theirs first")
				w.sh(w.here, "echo h > h; git add h; git commit -qm ours; "+pack)
				w.expect("after the host's commit", w.turn("git log --format=%s; git status -s"), "ours first ?? s")
				w.expect("the sandbox's commit", w.turn("git rev-list --all | grep "+theirs), theirs)
			})
		}
	}
}

func TestHostsCommitEndsAMergeAndSaysSo(t *testing.T) {
	w := newGitWorld(t, "true")
	w.turn("git branch side; echo 2 > a; git commit -qam two; git checkout -q side; echo 3 > a; git commit -qam three; ! git merge main")
	w.sh(w.here, "git commit -q --allow-empty -m ours")
	w.expect("the next commit's parents", w.turn("git commit -qam next; git log --no-walk --format=%s HEAD^@"), "ours")
	if !slices.ContainsFunc(w.notices, func(text string) bool { return strings.Contains(text, "checkout moved") }) {
		t.Errorf("the user was told only %q", w.notices)
	}
}

// No command can settle a conflict inside .git, so none may stand there.
func TestARefIsNoConflict(t *testing.T) {
	if w := newGitWorld(t, "git branch topic.sandbox-conflict-20200101-000000"); w.sync().Unsettled() {
		t.Errorf("conflicts: %v", w.sync().Conflicts)
	}
}

func TestGuardedFilesCanBeSentAgain(t *testing.T) {
	w := newWorld(t)
	w.sh(w.here, "mkdir .vscode; echo mine > .vscode/tasks.json; echo mine > .mcp.json; echo 1 > a")
	w.turn("rm -r a .vscode .mcp.json")
	w.undo(1)
	w.turn("true")
	w.expectSame()

	w.turn("rm -r .vscode; echo theirs > .mcp.json")
	_, err := w.mirror.Push(w.ctx, w, []tree.Path{".mcp.json", ".vscode"})
	w.check(err)
	w.expect("after the push", w.turn("cat .vscode/tasks.json .mcp.json .mcp.sandbox-conflict-*"), "mine mine theirs")
}

func TestPullFailsForANamedPathThatStays(t *testing.T) {
	w := newWorld(t)
	w.turn("ln -s /etc out")
	out, err := w.mirror.Pull(w.ctx, w, []tree.Path{"out"})
	if w.check(err); len(out.Failed) != 1 {
		t.Errorf("got %+v", out)
	}
}

func TestANameLikeTheImagesIsMirrored(t *testing.T) {
	w := newWorld(t)
	w.turn("echo 1 > my.sandbox-image-notes.md")
	w.expectSame()
}

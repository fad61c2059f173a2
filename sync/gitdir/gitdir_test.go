package gitdir

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"clawbridge/integration/need"
	"clawbridge/sync/tree"
)

// Git itself says what the scrubbed text means.
func TestScrubKeepsTheRepositoryAndDropsEverySecret(t *testing.T) {
	git := need.Program(t, "git")
	const config = "\ufeff[core]\n\trepositoryformatversion = 0\n\tbare = false ; SECRET\n\tsshCommand = ssh -i SECRET\n" +
		"[remote \"origin\"] url = https://SECRET@example.com/a.git\n\tpushurl = \"ssh://git:SEC\\\nRET@example.com/a.git\"\n" +
		"\tfetch = +refs/heads/*:refs/remotes/origin/*\n\tproxy = SECRET\n" +
		"[remote \"b\"]\n\turl = git@example.com:b.git\n\turl = HTTPS://me:p@SECRET@example.com/b?token=SECRET\n" +
		"[remote \"https://me:SECRET@example.com\"]\n\tpromisor = true\n" +
		"[branch \"a@b\"]\n\tremote = https://me:SECRET@example.com/c\n" +
		"[url \"https://SECRET@example.com/\"]\n\tinsteadOf = x\n[http \"https://example.com\"]\n\textraHeader = a \\\n[user] name = SECRET\n" +
		"[SECRET \"SECRET\"]\n\ttoken = SECRET\n# SECRET\n[user]\n\tname = \"Me; myself\"\n\tpassword = SECRET\n\temail = me@example.com"
	const want = `core.repositoryformatversion=0
core.bare=false
remote.origin.url=https://example.com/a.git
remote.origin.pushurl=ssh://example.com/a.git
remote.origin.fetch=+refs/heads/*:refs/remotes/origin/*
remote.b.url=git@example.com:b.git
remote.b.url=HTTPS://example.com/b
branch.a@b.remote=https://example.com/c
user.name=Me; myself
user.email=me@example.com
`
	for _, text := range []string{config, strings.ReplaceAll(config, "\n", "\r\n")} {
		scrubbed, file := scrub([]byte(text), false), filepath.Join(t.TempDir(), "config")
		if len(scrubbed) != len(text) || strings.Contains(string(scrubbed), "RET") {
			t.Errorf("scrubbed: %q", scrubbed)
		}
		if err := os.WriteFile(file, scrubbed, 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := exec.Command(git, "config", "--file", file, "--list").CombinedOutput(); err != nil || string(got) != want {
			t.Errorf("git reads %v:\n%s", err, got)
		}
	}
}

func TestPrivate(t *testing.T) {
	for private, paths := range map[bool]string{
		true: `.git/hooks .git/hooks/pre-commit .git/logs/HEAD .git/FETCH_HEAD .git/credentials .git/index.lock .git/refs/stash
			.git/refs/heads/x.lock .git/objects/info/alternates .git/objects/ab/tmp_obj_1 .git/lfs/tmp a/.git/worktrees/w/HEAD
			.git/modules/m/hooks/config .git/modules/a/b/logs/HEAD .git/modules/m/FETCH_HEAD .git/modules/a/modules/b/hooks/x`,
		false: `hooks/x logs Cargo.lock .git .git/HEAD .git/config .git/refs/heads/hooks .git/refs/heads/logs/x .git/objects/pack/p.pack
			.git/modules/m/HEAD .git/modules/logs/HEAD .git/modules/a/b/objects/ab/cd .git/modules/a/modules/b/refs/heads/main`,
	} {
		for p := range strings.FieldsSeq(paths) {
			if Private(tree.Path(p), false) != private {
				t.Errorf("Private(%s) is not %v", p, private)
			}
		}
	}
}

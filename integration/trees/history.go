package trees

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"clawbridge/integration/need"
)

// An author writes a history as `git fast-import` reads it.
type author struct {
	*prose
	files   [2000][]string // the lines of each
	commits int
}

// commit changes a line in each of some files, or writes them all if it is the first.
func (a *author) commit(w io.Writer, continues bool) {
	a.commits++
	message := a.lines(1)
	fmt.Fprintf(w, "commit refs/heads/main\nmark :%d\ncommitter A <a@example.com> %d +0000\ndata %d\n%s",
		a.commits, 1_500_000_000+3600*a.commits, len(message), message)
	if continues {
		fmt.Fprint(w, "from refs/heads/main^0\n")
	}
	changed := a.Perm(len(a.files))
	if a.commits > 1 {
		changed = changed[:1+a.IntN(3)]
	}
	for _, i := range changed {
		for len(a.files[i]) < 20+i%100 {
			a.files[i] = append(a.files[i], a.lines(1))
		}
		a.files[i][a.IntN(len(a.files[i]))] = a.lines(1)
		fmt.Fprintf(w, "M 644 inline src/%d/%d.txt\ndata <<END\n", i%50, i)
		for _, line := range a.files[i] {
			fmt.Fprint(w, line)
		}
		fmt.Fprint(w, "END\n")
	}
	if a.commits%15 == 0 || a.commits > 29_860 {
		fmt.Fprintf(w, "reset refs/%s%d\nfrom :%[2]d\n\n", []string{"tags/v", "remotes/origin/topic-"}[a.commits%2], a.commits)
	}
}

func buildHistory(tb testing.TB, dir string) (err error) {
	program := need.Program(tb, "git")
	git := func(input io.Reader, args ...string) {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Stdin, cmd.Env = dir, input, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1")
		if err == nil {
			err = run(cmd)
		}
	}
	a := &author{prose: newProse()}
	commits := func(count int) io.Reader {
		var stream bytes.Buffer
		for i := range count {
			a.commit(&stream, i == 0 && a.commits > 0)
		}
		return &stream
	}
	git(nil, "init", "-q", "-b", "main")
	git(nil, "config", "user.name", "A")
	git(nil, "config", "user.email", "a@example.com")
	git(nil, "config", "gc.auto", "0")
	git(commits(27_000), "fast-import", "--quiet")
	git(nil, "repack", "-adfq", "--window=4") // fast-import finds few deltas
	git(commits(1_500), "fast-import", "--quiet")
	git(commits(800), "fast-import", "--quiet")
	git(nil, "pack-refs", "--all")
	git(commits(700), "-c", "fastimport.unpackLimit=100000", "fast-import", "--quiet")
	git(nil, "branch", "old", "main~500")
	git(nil, "reset", "-q", "--hard")
	return err
}

package ignore_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"clawbridge/integration/need"
	"clawbridge/sync/ignore"
	"clawbridge/sync/tree"
)

func TestAgreesWithGit(t *testing.T) {
	git, dir := need.Program(t, "git"), t.TempDir()
	files := []ignore.File{
		{Text: "*.log\n!keep.log\n/top\nbuild/\n!build/back\ndocs/**/*.tmp\n\\#hash\ntrailing  \n[a-c]?.o\n**/deep/x\n"},
		{Dir: "sub", Text: "!*.log\n/local\n"},
	}
	paths := strings.Fields(`a.log keep.log x/keep.log sub/a.log top x/top build/f build/back x/build sub/local local sub/x/local
		docs/a.tmp docs/x/y/a.tmp a.tmp #hash trailing a1.o d1.o deep/x p/q/deep/x deep/y`)
	write := func(name, text string) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, file := range files {
		write(string(file.Dir.Join(".gitignore")), file.Text)
	}
	for _, p := range paths {
		write(p, "")
	}
	cmd := exec.Command("sh", append([]string{"-c", `"$0" init -q && "$0" -c core.excludesFile= check-ignore "$@"`, git}, paths...)...)
	cmd.Dir = dir
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	filter := ignore.Rules{Lists: [][]ignore.File{files}}.Compile()
	for _, p := range paths {
		if want := slices.Contains(strings.Fields(string(out)), p); filter.Ignores(tree.Path(p), false) != want {
			t.Errorf("git says %v of %s", want, p)
		}
	}
}

func TestPatternsStopAtARepository(t *testing.T) {
	filter := ignore.Rules{Lists: [][]ignore.File{{{Text: "objects\nvendor/.git\n"}}, {{Text: ".*\nbuild\n", Git: true}}}}.Compile()
	for p, want := range map[tree.Path]bool{".git/objects/ab": false, "a/.git/HEAD": false, "vendor/.git/HEAD": true, "build/.git/HEAD": true, "objects": true} {
		if filter.Ignores(p, false) != want {
			t.Errorf("Ignores(%s) is not %v", p, want)
		}
	}
}

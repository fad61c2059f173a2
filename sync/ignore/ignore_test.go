package ignore_test

import (
	"fmt"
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

// packages has an ignore file in each of count directories, which takes back one pattern of the top's.
func packages(count int) *ignore.Filter {
	files := []ignore.File{{Text: "build/\n*.log\n", Git: true}}
	for i := range count {
		dir := tree.Path(fmt.Sprint("packages/", i))
		files = append(files, ignore.File{Dir: dir, Text: fmt.Sprintf("!build/\nown%d\n", i), Git: true}, ignore.File{Dir: dir + "/src", Text: "!kept.log\n", Git: true})
	}
	return ignore.Rules{Lists: [][]ignore.File{files}}.Compile()
}

func TestEachOfManyFilesAppliesInItsOwnDirectory(t *testing.T) {
	filter := packages(200)
	for i := range 200 {
		for name, want := range map[string]bool{"build/a": false, "a.log": true, "src/kept.log": false, fmt.Sprint("src/own", i): true, fmt.Sprint("own", i+1): false} {
			if p := tree.Path(fmt.Sprint("packages/", i, "/", name)); filter.Ignores(p, false) != want {
				t.Errorf("%s: want %v", p, want)
			}
		}
	}
}

// The cost of a path should not depend on the ignore files elsewhere.
func BenchmarkIgnores(b *testing.B) {
	for _, count := range []int{100, 1000, 10_000} {
		filter := packages(count)
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				filter.Ignores("packages/7/src/deep/file.go", false)
			}
		})
	}
}

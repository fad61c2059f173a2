package localfs_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/fstest"
	"clawbridge/fsbridge/localfs"
)

func open(tb testing.TB, dir string) fsbridge.FS {
	tb.Helper()
	tree, err := localfs.Open(dir)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { tree.Close() })
	return tree
}

func TestConformance(t *testing.T) {
	fstest.Run(t, fstest.Subject{
		Lacks: lacks(),
		Open: func(t *testing.T) (fsbridge.FS, string) {
			dir := t.TempDir()
			return open(t, dir), dir
		},
	})
}

func TestRootMayBeALinkAndStaysWhenMoved(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.Mkdir("real", 0o755), os.Symlink("real", "link")); err != nil {
		t.Fatal(err)
	}
	tree := open(t, "link")
	if err := errors.Join(os.Rename("real", "moved"), tree.Mkdir(t.Context(), "d", 0o755), os.Remove("moved/d")); err != nil {
		t.Fatal(err)
	}
	if _, err := localfs.Open("link"); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("opening a missing root: %v", err)
	}
	tree.Close()
	if _, err := tree.Stat(t.Context(), fsbridge.Root); !errors.Is(err, os.ErrClosed) {
		t.Errorf("Stat after Close: %v", err)
	}
}

func TestChildrenInheritNoDescriptor(t *testing.T) {
	inherited := func() string {
		out, err := exec.Command("ls", "/dev/fd/").Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	before := inherited()
	file, err := open(t, t.TempDir()).Open(t.Context(), "f", fsbridge.Write|fsbridge.Create, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if after := inherited(); after != before {
		t.Errorf("a child has descriptors %q, not %q", after, before)
	}
}

// BenchmarkWalk describes every file of Go's source tree, beside the standard library's way.
func BenchmarkWalk(b *testing.B) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		b.Fatal(err)
	}
	src := filepath.Join(strings.TrimSpace(string(goroot)), "src")
	b.Run("localfs", func(b *testing.B) {
		tree := open(b, src)
		var walk func(dir fsbridge.Path)
		walk = func(dir fsbridge.Path) {
			entries, err := tree.List(b.Context(), dir)
			if err != nil {
				b.Fatal(err)
			}
			for _, entry := range entries {
				if entry.Info.Mode.IsDir() {
					walk(dir.Join(fsbridge.Path(entry.Name)))
				}
			}
		}
		for b.Loop() {
			walk(fsbridge.Root)
		}
	})
	b.Run("filepath.Walk", func(b *testing.B) {
		for b.Loop() {
			if err := filepath.Walk(src, func(_ string, _ os.FileInfo, err error) error { return err }); err != nil {
				b.Fatal(err)
			}
		}
	})
}

// oldKernel is set in the environment of a test process that has only the older system calls.
const oldKernel = "LOCALFS_TEST_OLD_KERNEL"

func lacks() []fstest.Capability {
	if os.Getenv(oldKernel) != "" {
		return []fstest.Capability{fstest.Exchange}
	}
	return nil
}

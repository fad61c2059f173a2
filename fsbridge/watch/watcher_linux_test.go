package watch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"clawbridge/fsbridge"
	"clawbridge/integration/need"
	"clawbridge/internal/fault"
)

type watched struct {
	testing.TB
	fsbridge.Watcher
	dir string
}

// start runs a shell script in a new directory, and then watches dirs there.
func start(tb testing.TB, script string, dirs ...fsbridge.Path) watched {
	w := watched{TB: tb, dir: filepath.Join(tb.TempDir(), "above", "root")}
	w.check(os.MkdirAll(w.dir, 0o755))
	w.sh(script)
	return w.another(w.dir, dirs...)
}

func (w watched) another(dir string, dirs ...fsbridge.Path) watched {
	watcher, err := New(dir)
	w.check(err)
	w.Cleanup(func() { watcher.Close() })
	for _, p := range dirs {
		w.check(watcher.Add(p))
	}
	return watched{w.TB, watcher, dir}
}

func (w watched) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w watched) sh(script string) {
	w.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = w.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		w.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (w watched) write(name string) {
	w.Helper()
	w.check(os.WriteFile(filepath.Join(w.dir, name), []byte("x"), 0o644))
}

func (w watched) want(paths ...fsbridge.Path) {
	w.Helper()
	if got := w.Drain(); got.Lost || !slices.Equal(got.Paths, paths) {
		w.Fatalf("drained %q, lost %v; want %q", got.Paths, got.Lost, paths)
	}
}

func (w watched) wantLost() {
	w.Helper()
	if got := w.Drain(); !got.Lost {
		w.Fatalf("drained %d paths, want Lost", len(got.Paths))
	}
}

func (w watched) awaitSignal() {
	w.Helper()
	select {
	case <-w.Changed():
	case <-time.After(time.Minute):
		w.Fatal("no signal")
	}
}

func kernelWatches(t *testing.T) int {
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(shared.fd))
	if err != nil {
		t.Fatal(err)
	}
	return strings.Count(string(info), "inotify wd:")
}

func TestReportsEachKindOfChange(t *testing.T) {
	for script, want := range map[string][]fsbridge.Path{
		"echo >> f":              {"f"},
		"echo > d/new":           {"d/new"},
		"chmod 600 f":            {"f"},
		"touch -d 2020-01-01 f":  {"f"},
		"chmod 700 d":            {"d"},
		"chmod 700 .":            {""},
		"rm f":                   {"f"},
		"mv f d/g":               {"d/g", "f"},
		"ln -s nowhere l":        {"l"},
		"mkfifo p":               {"p"},
		"rm -r d":                {"d", "d/unwatched"},
		`: > "$(printf '\377')"`: {"\xff"},
		"cat f; ls d":            nil,
		"echo > d/unwatched/f":   nil,
		"mkdir ../sibling":       nil,
	} {
		t.Run(script, func(t *testing.T) {
			w := start(t, "mkdir -p d/unwatched; echo > f", "", "d")
			w.sh(script)
			w.want(want...)
			w.want()
		})
	}
}

func TestTellsANewFileFromAWriteInPlace(t *testing.T) {
	w := start(t, "touch appended saved removed", "")
	w.sh("echo >> appended; echo >> saved; echo > tmp; mv tmp saved; echo >> saved; rm removed; mkdir new")
	if got, want := w.Drain().Replaced, []fsbridge.Path{"new", "removed", "saved", "tmp"}; !slices.Equal(got, want) {
		t.Errorf("replaced %q, want %q", got, want)
	}
}

func TestDrainIsABarrierAmidOtherTraffic(t *testing.T) {
	var group sync.WaitGroup
	// All start first: a child forked meanwhile would hold a file open, and so report it again later.
	for _, w := range []watched{start(t, "", ""), start(t, "", ""), start(t, "", ""), start(t, "", "")} {
		group.Go(func() {
			for i := range 1000 {
				name := strconv.Itoa(i % 7)
				if err := os.WriteFile(filepath.Join(w.dir, name), nil, 0o644); err != nil {
					t.Error(err)
				}
				if got := w.Drain(); !slices.Equal(got.Paths, []fsbridge.Path{fsbridge.Path(name)}) {
					t.Errorf("after writing %s, drained %+v", name, got)
					return
				}
			}
		})
	}
	group.Wait()
}

func TestSignalsWithoutBeingDrained(t *testing.T) {
	w := start(t, "", "")
	for range 3 {
		w.write("f")
		w.awaitSignal()
		w.want("f")
		if len(w.Changed()) > 0 {
			t.Fatal("a signal is left with nothing to report")
		}
	}
}

func TestWriteThroughMmapCountsOnceUnmapped(t *testing.T) {
	w := start(t, "echo old > f", "")
	fd, err := unix.Open(filepath.Join(w.dir, "f"), unix.O_RDWR|unix.O_CLOEXEC, 0)
	w.check(err)
	memory, err := unix.Mmap(fd, 0, 3, unix.PROT_WRITE, unix.MAP_SHARED)
	w.check(errors.Join(err, unix.Close(fd)))
	w.Drain()
	copy(memory, "new")
	w.check(unix.Munmap(memory))
	w.want("f")
}

// Add first and list afterwards, and no file of a tree that is being made is missed.
func TestNewTreesAreNeverMissed(t *testing.T) {
	w := start(t, "", "")
	const trees = 200
	done := make(chan error)
	go func() {
		var err error
		for i := range trees {
			dir := filepath.Join(w.dir, strconv.Itoa(i), "b")
			err = errors.Join(err, os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/f", nil, 0o644))
		}
		done <- err
	}()
	found := map[fsbridge.Path]bool{}
	var visit func(p fsbridge.Path)
	visit = func(p fsbridge.Path) {
		if p.Base() == "f" {
			found[p] = true
			return
		}
		w.check(w.Add(p))
		entries, err := os.ReadDir(filepath.Join(w.dir, string(p)))
		w.check(err)
		for _, entry := range entries {
			visit(p.Join(fsbridge.Path(entry.Name())))
		}
	}
	for finished := false; !finished; {
		select {
		case err := <-done:
			w.check(err)
			finished = true
		case <-w.Changed():
		}
		for _, p := range w.Drain().Paths {
			visit(p)
		}
	}
	if len(found) != trees {
		t.Fatalf("found %d files of %d", len(found), trees)
	}
}

func TestRenamedDirectoryIsNotReportedUnderItsOldName(t *testing.T) {
	w := start(t, "mkdir -p a/b", "", "a", "a/b")
	w.sh("mv a z; echo > z/b/f; mkdir -p a/b")
	w.want("a", "z")
	w.check(errors.Join(w.Add("z/b"), w.Add("a/b")))
	w.sh("echo > z/b/g; echo > a/b/h; echo > z/not-added")
	w.want("a/b/h", "z/b/g")

	w.sh("mv z ../outside; echo > ../outside/b/secret")
	w.want("z")
}

func TestRenameOfAnAncestorThatWasNeverAdded(t *testing.T) {
	w := start(t, "mkdir -p a/b/c", "a/b/c")
	w.sh("mv a/b a/z; echo > a/z/c/f")
	w.want("a/b")
}

func TestAddAfterReplacementWatchesTheNewDirectory(t *testing.T) {
	w := start(t, "mkdir d", "", "d")
	for range 50 {
		d := filepath.Join(w.dir, "d")
		w.check(errors.Join(os.RemoveAll(d), os.Mkdir(d, 0o755), w.Add("d")))
		w.Drain()
		w.write("d/f")
		w.want("d/f")
	}
}

func TestNeverWatchesThroughASymlink(t *testing.T) {
	w := start(t, "mkdir -p ../outside/sub real; ln -s ../outside out; ln -s real in; echo > f")
	for _, p := range []fsbridge.Path{"out", "out/sub", "in", "f", "missing"} {
		if err := w.Add(p); !fsbridge.IsAbsent(err) {
			t.Errorf("Add(%s) = %v", p, err)
		}
	}
	if err := w.Add("../outside"); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("Add(../outside) = %v", err)
	}
	w.sh("echo > ../outside/f; echo > ../outside/sub/f")
	w.want()
}

func TestRemoveAndCloseReleaseTheKernelsWatches(t *testing.T) {
	start(t, "").Close()
	before := kernelWatches(t)
	w := start(t, "mkdir -p a/b x/y/z", "", "a", "a/b")
	attached := kernelWatches(t) - 2
	w.check(w.Add("x/y/z"))
	w.write("a/earlier")
	w.Remove("a")
	w.Remove("x/y/z")
	w.Remove("never/added")
	w.sh("echo > a/f; echo > a/b/f; echo > x/y/z/f; echo > f")
	w.want("a/earlier", "f")
	if got := kernelWatches(t); got != attached {
		t.Errorf("%d watches after Remove, want %d", got, attached)
	}
	w.Remove("")
	w.write("g")
	w.want()
	w.Close()
	if got := kernelWatches(t); got != before {
		t.Errorf("%d watches after Close, want %d", got, before)
	}
	w.wantLost()
}

func TestTheInstanceGoesWithTheLastWatcher(t *testing.T) {
	holdsInstance := func() bool {
		descriptors, _ := filepath.Glob("/proc/self/fd/*")
		return slices.ContainsFunc(descriptors, func(link string) bool {
			target, _ := os.Readlink(link)
			return target == "anon_inode:inotify"
		})
	}
	first := start(t, "true", fsbridge.Root)
	if !holdsInstance() {
		t.Fatal("no instance was seen")
	}
	first.check(first.Close())
	for deadline := time.Now().Add(time.Minute); holdsInstance(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the instance is still open")
		}
	}
	first.Remove(fsbridge.Root)
	second := first.another(first.dir, fsbridge.Root)
	second.write("a")
	second.awaitSignal()
	second.want("a")
}

func TestRootThatGoesIsLostAndThenFoundAgain(t *testing.T) {
	for script, signals := range map[string]bool{
		"rmdir ../root":           true,
		"mv ../root ../other":     true,
		"mv ../../above ../../up": false,
	} {
		t.Run(script, func(t *testing.T) {
			w := start(t, "", "")
			w.sh(script)
			if signals {
				w.awaitSignal()
			}
			w.wantLost()
			w.wantLost()
			w.check(os.MkdirAll(w.dir, 0o755))
			w.wantLost()
			w.check(w.Add(""))
			w.write("f")
			w.want("f")
		})
	}
}

func TestKernelOverflowIsLost(t *testing.T) {
	w := start(t, "mkdir a; : > 0; : > 1", "", "a")
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	w.check(err)
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	w.check(err)
	shared.Lock() // a reader that gets no CPU
	for i := range limit + 1 {
		err = errors.Join(err, os.Chmod(filepath.Join(w.dir, strconv.Itoa(i%2)), 0o600))
	}
	err = errors.Join(err, os.Rename(w.dir+"/a", w.dir+"/z"), os.Mkdir(w.dir+"/a", 0o755))
	shared.Unlock()
	w.check(err)
	w.wantLost()
	w.check(errors.Join(w.Add(""), w.Add("a")))
	w.sh("echo > z/moved; echo > a/new")
	w.want("a/new")
}

func TestBurstIsReportedWhole(t *testing.T) {
	w := start(t, "", "")
	for i := range 5000 { // three events each, so they fit the kernel's queue even if nobody reads
		w.write(strconv.Itoa(i))
	}
	if got := w.Drain(); len(got.Paths) != 5000 {
		t.Fatalf("%d paths, lost %v", len(got.Paths), got.Lost)
	}
}

func TestMemoryIsBoundedWhenNobodyDrains(t *testing.T) {
	deep := strings.TrimSuffix(strings.Repeat(strings.Repeat("d", 250)+"/", 14), "/")
	w := start(t, "mkdir -p "+deep, fsbridge.Path(deep))
	for i := range maxPendingBytes/len(deep) + 1 {
		w.check(os.Symlink("x", filepath.Join(w.dir, deep, strconv.Itoa(i))))
	}
	w.wantLost()
	w.want()
}

func TestMoreWatchersThanInstancesOnOneDirectory(t *testing.T) {
	first := start(t, "mkdir d", "", "d")
	var others []watched
	for range 200 {
		others = append(others, first.another(first.dir, "d"))
	}
	inner := first.another(first.dir+"/d", "")
	first.Close()
	others[0].Remove("d")
	first.write("d/f")
	others[0].want()
	for _, w := range others[1:] {
		w.want("d/f")
	}
	inner.want("f")
}

// The limit is lowered in a user namespace of the test's own, which leaves the machine's alone.
func TestWatchLimitIsNamed(t *testing.T) {
	const inside = "WATCH_TEST_IN_NAMESPACE"
	if os.Getenv(inside) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), inside+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		if out, err := cmd.CombinedOutput(); cmd.ProcessState == nil {
			need.Missing(t, "user namespaces")
		} else if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	w := start(t, "mkdir a b; echo 3 > /proc/sys/user/max_inotify_watches", "", "a")
	err := w.Add("b")
	if text := fmt.Sprint(err); !strings.Contains(text, "fs.inotify.max_user_watches") || strings.Contains(text, "space") || fault.FixOf(err) == "" {
		t.Fatalf("Add at the limit: %v", err)
	}
	w.write("a/f")
	w.want("a/f")
	w.Remove("a")
	w.check(w.Add("b"))
}

func BenchmarkDrainWithNothingChanged(b *testing.B) {
	w := start(b, "", "")
	for b.Loop() {
		w.Drain()
	}
}

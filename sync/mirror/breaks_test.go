package mirror_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"clawbridge/sync/mirror"
)

func TestRemovingTheWorkspaceDuringACallDeletesNothingAndFailsTheCall(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"rmdir workspace", "rmdir workspace; mkdir workspace", "rm -r workspace state"} {
		w := newWorld(t)
		w.sh(w.here, "mkdir -p d/e; echo 1 > d/e/f; echo 2 > g")
		w.turn("echo 3 > theirs")
		before := show(snapshot(w.here))
		err := w.tryTurn(func() {
			w.turn("rm d/e/f theirs")
			w.turn("rm -r d g")
			w.sh(w.dir+"/sandbox", end)
		})
		if err == nil || !strings.Contains(err.Error(), "was removed meanwhile") {
			t.Errorf("%s: %v", end, err)
		}
		w.expect(end, show(snapshot(w.here)), before)
		w.turn("true")
		w.expectSame()
	}
}

// One side writes twice, with a crash at any step of copying the first version.
func TestABreakMakesNoConflictOfOneSidesVersions(t *testing.T) {
	t.Parallel()
	scratch := scratchDir(t)
	for _, onHost := range []bool{true, false} {
		for at, crashed := 1, true; crashed; at++ {
			w, end := makeWorld(t, fmt.Sprint(scratch, "/", onHost, at))
			w.host.blind, w.guest.blind = true, true
			writer, steps := map[bool]string{true: w.here, false: w.there}[onHost], 0
			write := func(text string) { w.check(os.WriteFile(writer+"/f", []byte(text), 0o644)) }
			w.turn("echo 0 > f")
			w.host.stepping.Lock()
			w.host.step = func(m *machine) {
				if steps++; steps == at {
					m.dead.Store(true)
				}
			}
			w.host.stepping.Unlock()
			write("first")
			_ = w.tryTurn(func() {})
			w.stop()
			crashed, w.host.step = steps >= at, nil
			write("second")
			w.sync()
			w.expect(fmt.Sprint("at step ", at, " on the host: ", onHost), show(snapshot(w.here)), show(map[string]string{"f": "-rw-r--r-- second"}))
			end()
		}
	}
}

func TestRemoteSandboxIsRefusedOnceItMustNotHaveTheWorkspace(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.settings.TwoWay = false
	w.check(w.start())
	w.settings.Workspace, w.settings.Private = mirror.Source{Dir: t.TempDir()}, true
	if err := w.start(); err == nil || !strings.Contains(err.Error(), "holds a copy of "+w.here) {
		t.Fatal(err)
	}
}

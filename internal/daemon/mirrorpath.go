package daemon

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// prunePath takes out of the daemon's own PATH every directory that a sandbox may have put a program
// in, such as a workspace's .venv/bin, since the daemon runs git and other programs unasked.
func (ms *mirrors) prunePath() {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		return !filepath.IsAbs(dir) || ms.passesWorkspace(dir)
	})
	logIf(os.Setenv("PATH", strings.Join(dirs, string(filepath.ListSeparator))), "setting PATH")
}

// passesWorkspace reports whether dir, or a directory on the way to it, lies in a workspace that has
// a history.
func (ms *mirrors) passesWorkspace(dir string) bool {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		real, err := filepath.EvalSymlinks(dir)
		for ; err == nil && real != "/"; real = filepath.Dir(real) {
			if _, err := os.Stat(ms.historyOf(real)); err == nil {
				return true
			}
		}
	}
	return false
}

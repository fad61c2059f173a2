package daemon

import (
	"context"
	"fmt"
	"os"
	"sync"

	"clawbridge/internal/fault"
	"clawbridge/runner"
)

// maxKeptNotices bounds what a [Relayed] holds for an owner that does not ask.
const maxKeptNotices = 20

// Relayed is the [runner.Caller] of a process that works for another program. The terminal, if there
// is one, is that program's, so nothing is asked or shown: it is kept for the owner to pass on. The
// zero value is ready.
type Relayed struct {
	mu       sync.Mutex
	notices  []string
	progress string
}

var _ runner.Caller = (*Relayed)(nil)

// Environ implements [runner.Caller].
func (*Relayed) Environ(context.Context) ([]string, error) { return os.Environ(), nil }

// AskSecret implements [runner.Caller].
func (*Relayed) AskSecret(_ context.Context, prompt string) (string, error) {
	return "", fault.WithFix(fmt.Errorf("nobody is there to answer %q", prompt),
		"add the key to ssh-agent, or connect once from a terminal with `run -- true`")
}

// Notice implements [runner.Caller].
func (r *Relayed) Notice(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.notices) < maxKeptNotices {
		r.notices = append(r.notices, fault.Printable(text))
	}
}

// Progress implements [runner.Caller].
func (r *Relayed) Progress(what string, done, total int64) {
	line := fault.Printable(what)
	if total > 0 {
		line += fmt.Sprintf(": %d%%", min(100*done/total, 100))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress = line
}

// TakeNotices returns the notices since it was last called.
func (r *Relayed) TakeNotices() (notices []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	notices, r.notices = r.notices, nil
	return notices
}

// TakeProgress returns the latest report since it was last called, or "".
func (r *Relayed) TakeProgress() (line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line, r.progress = r.progress, ""
	return line
}

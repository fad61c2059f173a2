package process

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"clawbridge/internal/will"
)

// running has the mark of each command that has not ended.
const running = will.Clause[uint64]("command")

// EndOrphans kills the commands that a killed guest was running, with all that they started. What an
// earlier command left behind was meant to outlive it, and stays.
func EndOrphans(estate will.Estate) {
	if marks := running.In(estate); len(marks) > 0 {
		killAll(func(t task) bool { return slices.Contains(marks, marksOf(t.pid).command) })
	}
}

// EndFamily kills whatever commands of that [Command.Family] have started, under any guest.
func EndFamily(name string) {
	if mark := familyMark(name); mark != 0 {
		killAll(func(t task) bool { return marksOf(t.pid).family == mark })
	}
}

// marks are inherited by all the descendants of a command. Zero is none.
type marks struct{ command, family uint64 }

// asMark makes a number too large to matter as a limit.
func asMark(n uint64) uint64 { return 1<<62 | n>>2 }

func familyMark(name string) uint64 {
	if name == "" {
		return 0
	}
	digest := sha256.Sum256([]byte(name))
	return asMark(binary.BigEndian.Uint64(digest[:]))
}

// A Trace is how any process of this machine can find a command.
type Trace struct {
	PID  int
	Mark uint64
	// Will lists it while it runs, which shows that from another pid namespace too.
	Will string
}

// TraceOf is zero unless [Local] started p, or [Adopt] found it.
func TraceOf(p Process) Trace {
	switch p := p.(type) {
	case *localProcess:
		return p.child.Trace
	case *adopted:
		return p.child.Trace
	}
	return Trace{}
}

// Alive reports whether the command itself still runs.
func (t Trace) Alive() bool {
	return t.visible() || slices.Contains(running.In(will.Standing(t.Will)), t.Mark)
}

func (t Trace) visible() bool {
	_, live := taskOf(t.PID)
	return live && t.Mark != 0 && marksOf(t.PID).command == t.Mark
}

// ErrAdopted is how an adopted command ends, since only its parent learns its status.
var ErrAdopted = errors.New("it was started by another guest")

// ErrOutOfReach is for an adopted command that no signal from here can end.
var ErrOutOfReach = errors.New("it runs under an earlier build of Clawbridge, out of this one's reach, until it ends or the sandbox is recreated")

// OutOfReach reports whether p is such a command.
func OutOfReach(p Process) bool {
	other, ok := p.(*adopted)
	return ok && !other.child.visible() && other.child.Alive()
}

// Adopt follows a command that another guest started. Ending ctx kills it with all its descendants.
func Adopt(ctx context.Context, trace Trace) Process { return &adopted{ctx, &child{Trace: trace}} }

type adopted struct {
	ctx   context.Context
	child *child
}

func (p *adopted) Signal(name string) error {
	if p.child.visible() {
		p.child.signalGroup(unix.SignalNum(name))
	}
	return nil
}

func (p *adopted) Resize(Terminal) error { return ErrAdopted }

func (p *adopted) Wait() (Exit, error) {
	for p.child.Alive() {
		select {
		case <-p.ctx.Done():
			if !p.child.visible() { // its pid may be another's here
				return Exit{}, ErrOutOfReach
			}
			p.child.killTree()
			return Exit{}, context.Cause(p.ctx)
		case <-time.After(200 * time.Millisecond):
		}
	}
	return Exit{}, ErrAdopted
}

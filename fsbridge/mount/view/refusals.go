package view

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"clawbridge/fsbridge/mount/protocol"
	"clawbridge/fsbridge/mount/spool"
	"clawbridge/internal/fault"
)

// Refused is the class of the error that reports writes which the sandbox did not take.
const Refused fault.Code = "write-refused"

const (
	// maxRefusalLines is how many refused files are named. The data of all is kept.
	maxRefusalLines = 8
	// waryTime is how long after a refusal a removal may belong to the same command.
	waryTime = 2 * time.Second
)

// refusals are the ops that failed after their system calls had succeeded.
type refusals struct {
	lines    []string // until a tool call or an unmount has reported them
	unsynced error    // until an fsync has
	// unnoticed is when data was last refused whose writer believes all is well.
	unnoticed time.Time
}

// reasonOf returns an error with an errno and no words of the sandbox's choosing.
func reasonOf(refusal protocol.Refusal) error {
	if errno, ok := errors.AsType[syscall.Errno](refusal.Err.Err()); ok {
		return errno
	}
	return syscall.EIO
}

// keepRefused saves the data of the ops that failed with nobody waiting, and notes them for the user.
func (v *View) keepRefused(settled []*op) error {
	lines := slices.Clone(v.refusals.lines)
	for _, o := range settled {
		if o.err == nil || o.awaited || o.abandoned || o.Op.Deleted || !o.Op.Kind.Changes() {
			continue
		}
		subject := fmt.Sprintf("%q: ", o.Op.Path)
		line := subject + o.err.Error()
		if o.Op.Kind == protocol.Write {
			kept, err := spool.Keep(v.options.RefusedDir, o.Entry)
			if err != nil {
				return fmt.Errorf("keep a refused write: %w", err)
			}
			line += " (kept as " + fault.Printable(filepath.Base(kept)) + ")"
		}
		switch i := slices.IndexFunc(lines, func(other string) bool { return strings.HasPrefix(other, subject) }); {
		case i >= 0 && o.Op.Kind == protocol.Write:
			lines[i] = line
		case i >= 0:
		case len(lines) < maxRefusalLines:
			lines = append(lines, line)
		case len(lines) == maxRefusalLines:
			lines = append(lines, "and more")
		}
		v.refusals.unsynced = o.err
		if o.node != nil && o.node.file != nil {
			if o.node.file.refused = o.err; o.Op.Kind == protocol.Write && !o.node.file.told {
				v.refusals.unnoticed = time.Now()
			}
		}
	}
	if slices.Equal(lines, v.refusals.lines) {
		return nil
	}
	v.refusals.lines = lines
	return v.spool.SetUnreported(lines)
}

// tell returns the refusal of a write to f, for its writer.
func (v *View) tell(f *file) error {
	if f.refused != nil {
		f.told, v.refusals.unnoticed = true, time.Time{}
	}
	return f.refused
}

// spare keeps a command that has copied n, and not noticed that the copy failed, from removing it.
func (v *View) spare(n *node) error {
	if time.Since(v.refusals.unnoticed) > waryTime || n.dir != nil || n.file != nil && n.file.refused != nil {
		return nil
	}
	v.refusals.unnoticed = time.Now()
	return v.refusals.unsynced
}

// TakeRefusals reports the writes that the sandbox has refused, each once.
func (v *View) TakeRefusals() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.takeRefusals()
}

func (v *View) takeRefusals() error {
	lines := v.refusals.lines
	if len(lines) == 0 || v.closed {
		return nil
	}
	v.refusals = refusals{}
	err := Refused.Errorf("the sandbox refused changes made through the mount at %s: %s", v.options.Dir, strings.Join(lines, "; "))
	return errors.Join(
		fault.WithFix(err, "remove the cause and make them again; data that was not written is in %s", v.options.RefusedDir),
		v.spool.SetUnreported(nil))
}

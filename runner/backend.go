// Package runner turns a [policy.Spec] into a running sandbox.
//
// A [Backend] only creates a machine and opens a byte stream to the guest in it. Everything else
// (commands, files, the mirror, the mount) is written once, above that stream.
package runner

import (
	"context"
	"errors"
	"io"

	"clawbridge/policy"
)

// A Backend provides sandboxes of one kind. It keeps no state of its own.
type Backend interface {
	// Layout says where spec's sandbox is or would be. It runs on every call, and does no I/O.
	Layout(spec *policy.Spec) (Layout, error)
	// Open finds or creates the machine and gathers from caller all that dialling it will need.
	// ctx bounds the opening only. A failed Open leaves nothing behind.
	Open(ctx context.Context, spec *policy.Spec, caller Caller) (Machine, error)
	// Remove deletes the machine that Open made, with everything in it, and succeeds if there is
	// none. It is not called for a [Layout] that is Shared.
	Remove(ctx context.Context, spec *policy.Spec, caller Caller) error
	// Running reports whether the machine is up, creating nothing. It may return [ErrAbsent]. It is
	// not called for a [Layout] that is Shared.
	Running(ctx context.Context, spec *policy.Spec, caller Caller) (bool, error)
}

// ErrAbsent says that a sandbox is not merely stopped: nothing of it is left.
var ErrAbsent = errors.New("the sandbox does not exist")

// A Machine is a place where one guest runs: an account on a host, or a container.
type Machine interface {
	// Dial starts the guest if need be and returns a stream to it. It is called again, with no
	// caller present, each time the stream breaks. ctx bounds the dialling only. Login noise may
	// precede the guest's first byte. If the guest cannot start, Dial or Read says why. Closing the
	// stream unblocks Read and Write, and frees all that Dial made. After an error that wraps
	// wire.ErrGone, the next call opens the machine anew.
	Dial(ctx context.Context) (io.ReadWriteCloser, error)
}

// A Perishable machine can fall out of step with the host while its guest still answers, as when a
// bound directory is deleted and made again.
type Perishable interface {
	Machine
	// Stale runs on every call. If it is true, the backend's Open decides what becomes of the machine.
	Stale() bool
}

// An Inherited machine may have been made by another program under the name that we would give it.
type Inherited interface {
	Machine
	// Foreign reports that nothing shows it to be ours.
	Foreign() bool
}

// A Forgetful machine may have no guest, and so nothing that keeps a job when the link ends.
type Forgetful interface {
	Machine
	KeepsJobs() bool
}

// A Layout locates a sandbox. Its paths are absolute, as the guest sees them.
type Layout struct {
	// Name identifies the sandbox to users: a container's name, or OpenClaw's runtime id.
	Name string
	// Place is where Name is unique, such as an SSH target and root; "" on this machine.
	Place string
	// Label and LabelKind say what the sandbox is made from: ("debian:12", "Image").
	Label, LabelKind string
	// Machine is equal for specs that may share one guest and one connection. It covers every
	// setting that Open depends on, so that a changed config never rides on an old connection.
	Machine string
	// Shared means that the machine is not ours: the sandbox is just Root, and is removed with it.
	Shared bool

	// Root, if set, holds all the directories below. It does not exist until a seed publishes it.
	// Without one, the backend has made them, empty unless they are bound.
	Root      string
	Workspace string
	Agent     string // the agent's real workspace or a copy, for access ro; else ""
	// AgentBound means that the kernel shows Agent, so it is never seeded.
	AgentBound bool
	Home       string // HOME for commands; "" keeps the machine's
	State      string // ours, outside the workspace, and as long-lived: spools, indexes, markers
	// Binds are the further paths that the file tools may reach.
	Binds []Mount
}

// A Mount is a path in the sandbox with its own mode.
type Mount struct {
	Path     string
	ReadOnly bool
}

// A Caller is the process on whose behalf the daemon works, and through it the user.
type Caller interface {
	// Environ returns the caller's environment. The daemon's own belongs to whoever started it.
	Environ(ctx context.Context) ([]string, error)
	// AskSecret prompts on the caller's terminal with echo off, and fails if it has none.
	AskSecret(ctx context.Context, prompt string) (string, error)
	// Notice shows one line on the caller's stderr.
	Notice(text string)
	// Progress shows how far long work is, on a terminal only. It is cheap to call often. A total
	// of 0 is unknown; both are bytes.
	Progress(what string, done, total int64)
}

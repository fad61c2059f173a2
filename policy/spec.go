// Package policy turns openclaw.json, the environment and the command line into a [Spec]: the one
// decision on where a session's tools run, on which files, and what they may do.
package policy

import "time"

// A Spec is plain data with every default filled in and every host path absolute. The CLI sends it
// to the daemon with each call, so a stale daemon never decides policy.
type Spec struct {
	AgentID        string
	SessionKey     string
	MainSessionKey string

	Mode          Mode
	Sandboxed     bool    // false: tools run on the host, and Backend is not used
	Backend       Backend // see [Spec.Runtime]
	Scope         Scope
	Access        Access
	WorkspaceMode WorkspaceMode

	ScopeKey string // identifies the sandbox, as OpenClaw does
	Slug     string // ScopeKey as a file name

	ConfigFile  string   // "" when there is none
	StateDir    string   // OpenClaw's; ours is [DataDir] of it
	Workspace   string   // the agent's real workspace
	SandboxRoot string   // sandbox.workspaceRoot
	PrivateDir  string   // under SandboxRoot: stands in for Workspace when Access is none or ro
	Protected   []string // the config, its includes and our state: never writable from a sandbox

	Env map[string]string // docker.env, which applies on every backend

	SSH    SSH
	Docker Docker
	Prune  Prune
	Exec   Exec
	Mirror Mirror
}

// Mode says which sessions are sandboxed.
type Mode string

const (
	ModeOff     Mode = "off"
	ModeNonMain Mode = "non-main"
	ModeAll     Mode = "all"
)

// Backend names what provides the sandbox.
type Backend string

const (
	BackendDocker    Backend = "docker"
	BackendSSH       Backend = "ssh"
	BackendOpenShell Backend = "openshell"
	BackendLocal     Backend = "local"
	// BackendHost is no sandbox at all. No config can name it.
	BackendHost Backend = "host"
)

// Scope says which sessions share a sandbox.
type Scope string

const (
	ScopeAgent   Scope = "agent"
	ScopeSession Scope = "session"
	ScopeShared  Scope = "shared"
)

// Access says what a sandbox sees of the agent's real workspace.
type Access string

const (
	AccessNone Access = "none"
	AccessRO   Access = "ro"
	AccessRW   Access = "rw"
)

// WorkspaceMode says who holds the true copy of the sandbox's files.
type WorkspaceMode string

const (
	WorkspaceBind   WorkspaceMode = "bind"   // one directory, shared by the kernel
	WorkspaceRemote WorkspaceMode = "remote" // the sandbox, seeded once
	WorkspaceMirror WorkspaceMode = "mirror" // the host, with changes flowing both ways
)

// Runtime is the backend that runs this session's tools.
func (s *Spec) Runtime() Backend {
	if !s.Sandboxed {
		return BackendHost
	}
	return s.Backend
}

// Source is the host directory that the sandbox's workspace is bound to, seeded from or mirrors.
func (s *Spec) Source() string {
	if s.Sandboxed && s.Access != AccessRW {
		return s.PrivateDir
	}
	return s.Workspace
}

// SSH holds the settings of the ssh backend.
type SSH struct {
	Target                string // [user@]host[:port], or an alias
	Command               string // "" unless a custom program carries the stream
	WorkspaceRoot         string
	RuntimeID             string // the sandbox's directory under WorkspaceRoot, as OpenClaw names it
	StrictHostKeyChecking bool
	UpdateHostKeys        bool
	Identity              Material
	Certificate           Material
	KnownHosts            Material
}

// Material is a key, a certificate or a list of known hosts. At most one field is set.
type Material struct {
	File string
	Data *Secret
}

// Docker holds the container settings. The local backend uses Binds too.
type Docker struct {
	Image   string
	Workdir string
	Binds   []Bind
}

// A Bind shows a host path in the sandbox.
type Bind struct {
	Source, Target string
	ReadOnly       bool
}

// Prune says when an unused sandbox is removed. Zero turns a rule off.
type Prune struct {
	Idle, MaxAge time.Duration
}

// Exec holds the settings of the exec and process tools.
type Exec struct {
	Yield       time.Duration // tools.exec.backgroundMs
	Timeout     time.Duration
	Cleanup     time.Duration // how long a finished job is kept
	PathPrepend []string
}

// Mirror holds our own settings for what is copied between the sides.
type Mirror struct {
	Ignore       []string // gitignore syntax
	UseGitignore bool
}

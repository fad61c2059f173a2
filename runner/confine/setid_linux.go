package confine

import "golang.org/x/sys/unix"

const (
	// SetID are the bits of a mode that no file in a host directory may get.
	SetID = unix.S_ISUID | unix.S_ISGID
	// Creating are the open flags that ask for a new file.
	Creating = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
)

// A ModeCall is a system call that gives a file its mode.
type ModeCall struct {
	Name string
	Mode uint32 // the position of that argument
	// Opens says that open flags come just before it, and that it counts only with [Creating].
	Opens bool
}

// ModeCalls lists those that a filter can judge. It must refuse openat2, whose mode is behind a pointer.
func ModeCalls() []ModeCall {
	return []ModeCall{
		{"chmod", 1, false}, {"fchmod", 1, false}, {"fchmodat", 2, false}, {"fchmodat2", 2, false},
		{"creat", 1, false}, {"mknod", 1, false}, {"mknodat", 2, false}, {"open", 2, true}, {"openat", 3, true},
	}
}

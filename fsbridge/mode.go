package fsbridge

import (
	"io/fs"
	"syscall"
)

// ChmodBits are the parts of a mode that [FS.SetAttr] can change.
const ChmodBits = fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky

type modePair struct {
	unix uint32
	mode fs.FileMode
}

var modeTypes = [...]modePair{
	{syscall.S_IFREG, 0},
	{syscall.S_IFDIR, fs.ModeDir},
	{syscall.S_IFLNK, fs.ModeSymlink},
	{syscall.S_IFIFO, fs.ModeNamedPipe},
	{syscall.S_IFSOCK, fs.ModeSocket},
	{syscall.S_IFBLK, fs.ModeDevice},
	{syscall.S_IFCHR, fs.ModeDevice | fs.ModeCharDevice},
}

var modeFlags = [...]modePair{
	{syscall.S_ISUID, fs.ModeSetuid},
	{syscall.S_ISGID, fs.ModeSetgid},
	{syscall.S_ISVTX, fs.ModeSticky},
}

// FileMode converts a st_mode. Permission bits alone, as chmod(2) takes them, give no type.
func FileMode(unix uint32) fs.FileMode {
	mode := fs.FileMode(unix).Perm()
	for _, flag := range modeFlags {
		if unix&flag.unix != 0 {
			mode |= flag.mode
		}
	}
	if unix&syscall.S_IFMT == 0 {
		return mode
	}
	for _, kind := range modeTypes {
		if unix&syscall.S_IFMT == kind.unix {
			return mode | kind.mode
		}
	}
	return mode | fs.ModeIrregular
}

// UnixPerm converts the [ChmodBits] of mode to the form that chmod(2) takes.
func UnixPerm(mode fs.FileMode) uint32 {
	unix := uint32(mode.Perm())
	for _, flag := range modeFlags {
		if mode&flag.mode != 0 {
			unix |= flag.unix
		}
	}
	return unix
}

// UnixMode converts mode to a st_mode. A type that Unix lacks becomes a regular file.
func UnixMode(mode fs.FileMode) uint32 {
	for _, kind := range modeTypes {
		if mode.Type() == kind.mode {
			return kind.unix | UnixPerm(mode)
		}
	}
	return syscall.S_IFREG | UnixPerm(mode)
}

package mount

import (
	"golang.org/x/sys/unix"

	"clawbridge/fsbridge"
)

const (
	howToGetFUSE = "install macFUSE"
	errDeadMount = unix.ENXIO
	// openToExecute is not passed on by macOS.
	openToExecute = 0
)

func mountsDirectly() bool { return false }

// checkDevice has nothing to check: macFUSE's helper makes the device.
func checkDevice() error { return nil }

func detach(dir string) error { return unix.Unmount(dir, unix.MNT_FORCE) }

// pendingSignals cannot see which signal a thread got.
func pendingSignals(uint32) (killed, asked bool) { return false, true }

func renameMode(flags uint32) (fsbridge.RenameMode, bool) {
	switch flags {
	case unix.RENAME_EXCL:
		return fsbridge.NoReplace, true
	case unix.RENAME_SWAP:
		return fsbridge.Exchange, true
	}
	return fsbridge.Replace, flags == 0
}

package mount

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"clawbridge/fsbridge"
)

const (
	howToGetFUSE = "install the fuse3 package and make sure that you may open /dev/fuse"
	errDeadMount = unix.ENOTCONN
	// openToExecute is the flag with which the kernel opens a program.
	openToExecute = 0x20
)

func mountsDirectly() bool { return os.Geteuid() == 0 }

// checkDevice gives the reason that fusermount3 would only print.
func checkDevice() error {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return device.Close()
}

func detach(dir string) error {
	if mountsDirectly() {
		// EINVAL says that somebody else has detached it.
		if err := unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); !errors.Is(err, unix.EINVAL) {
			return err
		}
		return nil
	}
	if output, err := exec.Command("fusermount3", "-u", "-z", "--", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// pendingSignals says whether a thread is being killed, and whether it is being asked to stop.
func pendingSignals(thread uint32) (killed, asked bool) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	if err != nil {
		return false, true // it is in another namespace, and we cannot tell
	}
	masks := map[string]uint64{}
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(line, ":")
		masks[name], _ = strconv.ParseUint(strings.TrimSpace(value), 16, 64)
	}
	pending := (masks["SigPnd"] | masks["ShdPnd"]) &^ masks["SigBlk"] << 1
	return pending&(1<<unix.SIGKILL) != 0, pending&(1<<unix.SIGINT|1<<unix.SIGQUIT|1<<unix.SIGTERM|1<<unix.SIGHUP) != 0
}

func renameMode(flags uint32) (fsbridge.RenameMode, bool) {
	switch flags {
	case unix.RENAME_NOREPLACE:
		return fsbridge.NoReplace, true
	case unix.RENAME_EXCHANGE:
		return fsbridge.Exchange, true
	}
	return fsbridge.Replace, flags == 0
}

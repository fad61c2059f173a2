package confine

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// identity tells a file from any other that has had its name. Inode numbers alone are used again,
// and device numbers change with a reboot.
func identity(name string) string {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat); err != nil {
		return err.Error()
	}
	return fmt.Sprint(stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
}

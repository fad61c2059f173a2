package confine

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// identity tells a file from any other that has had its name.
func identity(name string) string {
	var stat unix.Stat_t
	if err := unix.Lstat(name, &stat); err != nil {
		return err.Error()
	}
	return fmt.Sprint(stat.Ino, stat.Btim.Nano())
}

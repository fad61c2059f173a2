package journal

import "syscall"

// Boot identifies this boot of the machine.
func Boot() (string, error) { return syscall.Sysctl("kern.bootsessionuuid") }

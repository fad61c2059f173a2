package dockerd

import "syscall"

// namespaces is never reached: macOS has no dockerd.
func namespaces() *syscall.SysProcAttr { return nil }

package process

// PID returns the process id of a command that [Local] started, and 0 for any other.
func PID(p Process) int {
	if local, ok := p.(*localProcess); ok {
		return local.child.pid
	}
	return 0
}

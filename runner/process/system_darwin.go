package process

import "golang.org/x/sys/unix"

// macOS has no subreaper, and no inherited mark that another process can read. So a descendant that
// has left both its session and its parent is out of reach there.

func adoptOrphans() {}

func markChildren() (mark uint64, unmark func()) { return 0, func() {} }

func hasMark(int, uint64) bool { return false }

func tasks() []task {
	const zombie = 5
	procs, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	var all []task
	for _, p := range procs {
		if p.Proc.P_stat != zombie {
			session, _ := unix.Getsid(int(p.Proc.P_pid))
			all = append(all, task{pid: int(p.Proc.P_pid), parent: int(p.Eproc.Ppid), group: int(p.Eproc.Pgid), session: session})
		}
	}
	return all
}

// WidenPipe does nothing: a pipe grows by itself.
func WidenPipe(uintptr) {}

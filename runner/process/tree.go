package process

import (
	"syscall"
	"time"
)

const (
	// termGrace lets a program remove its lock files before it is killed.
	termGrace = 200 * time.Millisecond
	// killPatience bounds the wait for a process that the kernel cannot end, as on a dead mount.
	killPatience = 5 * time.Second
)

// A task is a live process of this machine.
type task struct{ pid, parent, group, session int }

// Signals go to one process at a time, since some sandboxes forbid signalling a group.
func (c *child) signalGroup(signal syscall.Signal) {
	for _, t := range tasks() {
		if t.group == c.pid {
			_ = syscall.Kill(t.pid, signal) // it may just have ended
		}
	}
}

// kill ends c's tree, and reports whether c itself has gone within patience after that.
func (c *child) kill(patience time.Duration) bool {
	c.killTree()
	select {
	case <-c.exited:
		return true
	case <-time.After(patience):
		return false
	}
}

// killTree returns once no descendant of c is alive. It looks again after each round, since a
// process may fork between being seen and being killed.
func (c *child) killTree() {
	start := time.Now()
	known := map[int]bool{}
	for pause := time.Millisecond; time.Since(start) < killPatience; pause = min(2*pause, 20*time.Millisecond) {
		members := c.members(known)
		if len(members) == 0 {
			return
		}
		for pid := range members {
			if time.Since(start) >= termGrace {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			} else if !known[pid] {
				_ = syscall.Kill(pid, syscall.SIGTERM)
			}
		}
		known = members
		time.Sleep(pause)
	}
}

// members finds c's tree: its session, whatever carries its mark or was in it a moment ago, and all
// that descends from those.
func (c *child) members(known map[int]bool) map[int]bool {
	members := map[int]bool{}
	children := map[int][]int{}
	var pending []int
	for _, t := range tasks() {
		children[t.parent] = append(children[t.parent], t.pid)
		if t.session == c.pid || known[t.pid] || hasMark(t.pid, c.mark) {
			pending = append(pending, t.pid)
		}
	}
	for len(pending) > 0 {
		pid := pending[0]
		pending = pending[1:]
		if !members[pid] && pid != syscall.Getpid() {
			members[pid] = true
			pending = append(pending, children[pid]...)
		}
	}
	return members
}

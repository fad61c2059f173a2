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
		if t.group == c.PID {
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

// killTree ends c's session, and whatever carries its mark.
func (c *child) killTree() {
	killAll(func(t task) bool { return t.session == c.PID || marksOf(t.pid).command == c.Mark })
}

// killAll returns once nothing that is doomed is alive, nor any of its descendants. It looks again
// after each round, since a process may fork between being seen and being killed.
func killAll(doomed func(task) bool) {
	start := time.Now()
	known := map[int]bool{}
	for pause := time.Millisecond; time.Since(start) < killPatience; pause = min(2*pause, 20*time.Millisecond) {
		members := withDescendants(func(t task) bool { return known[t.pid] || doomed(t) })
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

func withDescendants(wanted func(task) bool) map[int]bool {
	members := map[int]bool{}
	children := map[int][]int{}
	var pending []int
	for _, t := range tasks() {
		children[t.parent] = append(children[t.parent], t.pid)
		if wanted(t) {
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

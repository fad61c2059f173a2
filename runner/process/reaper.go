package process

import (
	"errors"
	"syscall"
)

// reaper is guarded by spawning.
var reaper struct {
	children map[int]*child // nil until ReapAll
	running  bool
}

// ReapAll makes this process adopt the orphans of its commands and collect every child that ends,
// as PID 1 must. From then on it must start programs through [Local] only: os/exec would find
// their statuses taken.
func ReapAll() {
	spawning.Lock()
	defer spawning.Unlock()
	adoptOrphans()
	reaper.children = map[int]*child{}
}

// HasChildren reports, after [ReapAll], whether a command or anything that one left behind is alive.
func HasChildren() bool {
	spawning.Lock()
	defer spawning.Unlock()
	return reaper.running
}

// collect arranges for c's status to be taken. It needs spawning.
func collect(c *child) {
	if reaper.children == nil {
		go func() {
			_, c.status, _ = wait(c.PID)
			close(c.exited)
		}()
		return
	}
	reaper.children[c.PID] = c
	if !reaper.running {
		reaper.running = true
		go reap()
	}
}

// reap runs while there are children. One thread waits for all, since a sandbox may count threads.
func reap() {
	for running := true; running; {
		pid, status, err := wait(-1)
		spawning.Lock()
		if c := reaper.children[pid]; c != nil {
			delete(reaper.children, pid)
			c.status = status
			close(c.exited)
		}
		running = err == nil || len(reaper.children) > 0
		reaper.running = running
		spawning.Unlock()
	}
}

func wait(pid int) (int, syscall.WaitStatus, error) {
	for {
		var status syscall.WaitStatus
		ended, err := syscall.Wait4(pid, &status, 0, nil)
		if !errors.Is(err, syscall.EINTR) {
			return ended, status, err
		}
	}
}

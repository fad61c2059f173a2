package process

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) } // else init reaps them

// markChildren tags the next fork. The tag is a huge, unique soft limit on file locks: the kernel
// has not enforced that limit since 2.4, every descendant inherits it through setsid, a double fork
// and `env -i`, and /proc shows it to all. A supervisor per command would cost a process start.
func markChildren() (mark uint64, unmark func()) {
	var was unix.Rlimit
	mark = 1<<62 | rand.Uint64()>>2
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &was) != nil || unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark, Max: was.Max}) != nil {
		return 0, func() {}
	}
	return mark, func() { _ = unix.Setrlimit(unix.RLIMIT_LOCKS, &was) }
}

func hasMark(pid int, mark uint64) bool {
	if mark == 0 {
		return false
	}
	limits, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", pid))
	return bytes.Contains(limits, strconv.AppendUint(nil, mark, 10))
}

func tasks() []task {
	entries, _ := os.ReadDir("/proc")
	var all []task
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The name in parentheses may hold anything. After it: state, parent, group, session, ...
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		const threads = 17
		if len(fields) <= threads || fields[0][0] == 'Z' && string(fields[threads]) == "1" {
			continue
		}
		number := func(i int) int {
			n, _ := strconv.Atoi(string(fields[i]))
			return n
		}
		all = append(all, task{pid: pid, parent: number(1), group: number(2), session: number(3)})
	}
	return all
}

// WidenPipe makes a pipe hold more, for fewer wake-ups in bulk output.
func WidenPipe(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, maxPipeBytes) }

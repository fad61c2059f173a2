package daemon

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"
)

// An open mirror holds its trees in memory, a few descriptors, and watches on both sides. One that is
// closed loses nothing: its next call finds it as after a restart of the daemon.
const (
	descriptorsPerMirror = 7
	maxOpenMirrors       = 1000
)

// roomForMirrors leaves half of the descriptors to clients, connections and scans.
func roomForMirrors() int {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return maxOpenMirrors
	}
	return int(min(files.Cur/2/descriptorsPerMirror, maxOpenMirrors))
}

// shed closes the mirrors that have been idle for as long as a daemon may be, and the least recently
// used of those that there is no room for. It spares any that is in a call, or is being watched.
func (ms *mirrors) shed(ctx context.Context) {
	if !ms.shedding.TryLock() {
		return
	}
	defer ms.shedding.Unlock()
	ms.mu.Lock()
	used := maps.Clone(ms.used)
	ms.mu.Unlock()
	excess := len(used) - roomForMirrors()
	if excess > 0 {
		excess += len(used) / 16 // so that not every new mirror has to sort them all
	} else {
		maps.DeleteFunc(used, func(_ string, last time.Time) bool { return time.Since(last) < defaultIdleLife })
	}
	for _, key := range slices.SortedFunc(maps.Keys(used), func(a, b string) int { return used[a].Compare(used[b]) }) {
		if excess <= 0 && time.Since(used[key]) < defaultIdleLife {
			return
		}
		err := ms.d.uses.exclusively(ctx, key, false, func() error {
			if ms.watchOf(key) != nil {
				return errInUse
			}
			excess--
			return ms.close(key)
		})
		if !errors.Is(err, errInUse) && ctx.Err() == nil {
			logIf(err, "closing an idle mirror")
		}
	}
}

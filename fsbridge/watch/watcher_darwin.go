package watch

import (
	"fmt"
	"syscall"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/watch/hint"
)

// maxWatched is the size of tree from which polling is cheaper than a descriptor for each file.
const maxWatched = 2000

// New starts a watcher for the tree at dir, within a share of the process's descriptors.
func New(dir string) (fsbridge.Watcher, error) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return nil, fmt.Errorf("watch %s: %w", dir, err)
	}
	return hint.New(dir, int(min(files.Cur/16, maxWatched)))
}

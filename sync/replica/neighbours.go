package replica

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"clawbridge/fsbridge"
)

// entriesPerSeed is how much of a listing each seed pays for. A longer one serves several seeds, or
// starting many sandboxes would take the square of their number.
const entriesPerSeed = 64

// neighbours knows the login's directories beside a sandbox's root: its siblings, and unfinished
// seeds. It may name one that has gone, and lack one that another guest has made.
type neighbours struct {
	mu       sync.Mutex
	byParent map[string]*neighbourhood
}

type neighbourhood struct {
	names []string // the oldest first; only ever appended to
	uses  int      // that are left
}

// list returns the names in parent, the oldest first. It asks who the login is only after listing.
func (n *neighbours) list(ctx context.Context, parent fsbridge.FS, parentName string, whoAmI func() (login, error)) ([]string, error) {
	n.mu.Lock()
	if n.byParent == nil {
		n.byParent = map[string]*neighbourhood{}
	}
	if n.byParent[parentName] == nil {
		n.byParent[parentName] = &neighbourhood{}
	}
	last := n.byParent[parentName]
	known, fresh := last.names, last.uses > 0
	last.uses--
	n.mu.Unlock()
	if fresh {
		_, err := whoAmI()
		return known, err
	}

	entries, _ := parent.List(ctx, fsbridge.Root) // what cannot be found is not used
	me, err := whoAmI()
	if err != nil {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b fsbridge.Entry) int { return cmp.Compare(a.Info.ModTime, b.Info.ModTime) })
	var names []string
	for _, entry := range entries {
		if me.checkOwn(entry.Name, entry.Info) == nil {
			names = append(names, entry.Name)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byParent[parentName] == last {
		names = append(names, last.names[len(known):]...) // the listing may have missed them
		n.byParent[parentName] = &neighbourhood{names, len(entries) / entriesPerSeed}
	}
	return names, nil
}

// add notes a directory that a seed has made in one that it has listed.
func (n *neighbours) add(parentName string, name fsbridge.Path) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.byParent[parentName].names = append(n.byParent[parentName].names, string(name))
}

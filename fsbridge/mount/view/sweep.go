package view

import (
	"maps"
	"slices"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/mount/blocks"
	"clawbridge/fsbridge/mount/protocol"
)

// sweep forgets the listings that were used longest ago, once there are too many names.
func (v *View) sweep() {
	limit := v.options.MaxEntries
	if v.entries <= limit || v.entries <= v.sweepAt && time.Now().Before(v.sweepAgain) || !v.connected() {
		return
	}
	start := time.Now()
	var idle []*node
	v.root.visit(func(n *node) {
		if n != v.root && n.dir != nil && len(n.dir.children) > 0 && v.dispensable(n) {
			idle = append(idle, n)
		}
	})
	slices.SortFunc(idle, func(a, b *node) int { return a.dir.used.Compare(b.dir.used) })
	var dropped []fsbridge.Path
	for _, n := range idle {
		if v.entries <= limit*3/4 {
			break
		}
		p, after, ok := n.locate()
		if !ok || after != 0 {
			continue
		}
		for _, child := range n.dir.children {
			if len(child.names) == 1 {
				v.dropContent(child) // nothing will say when it changes
			}
		}
		v.empty(n)
		v.noticeNode(n, staleAttr)
		dropped = append(dropped, p)
	}
	for batch := range slices.Chunk(dropped, maxHints) {
		v.startList(v.feed, nil, protocol.ListRequest{Drop: batch})
	}
	// A sweep looks at every name, so one that cannot get below the limit must not be repeated at once.
	v.sweepAt, v.sweepAgain = v.entries+limit/8, time.Now().Add(100*time.Since(start))
}

// pruneAfter is how many blocks are read or written before those that the cache has dropped are forgotten.
const pruneAfter = 1 << 16

// pruneBlocks keeps the memory from growing with the bytes that pass through.
func (v *View) pruneBlocks() {
	if v.newBlocks < pruneAfter {
		return
	}
	v.newBlocks = 0
	prune := func(n *node) {
		if f := n.file; f != nil {
			if maps.DeleteFunc(f.blocks, func(_ int64, b *blocks.Block) bool { return b == &blocks.Zeros || !v.options.Cache.Has(b) }); len(f.blocks) == 0 {
				f.blocks = nil
			}
		}
	}
	v.root.visit(prune)
	for _, h := range v.handles {
		prune(h.node) // it may have no name
	}
}

// dispensable reports whether nothing depends on the entries of dir. A subdirectory that the kernel
// holds may be somebody's working directory, so the kernel is asked to let go of it if it can.
func (v *View) dispensable(dir *node) bool {
	// A caller that has waited for a listing must get to see it.
	free := len(dir.dir.touched) == 0 && time.Since(dir.dir.used) > pollTime && dir.dir.readers == 0
	for _, child := range dir.dir.children {
		switch {
		case child.dir != nil && len(child.dir.children) > 0, !v.clean(child), child.file != nil && child.file.opens > 0:
			free = false
		case child.dir != nil && child.lookups > 0:
			v.noticeNode(child, unwanted)
			free = false
		}
	}
	return free
}

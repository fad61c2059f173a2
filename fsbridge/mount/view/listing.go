package view

import (
	"maps"
	"slices"
	"syscall"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/mount/protocol"
)

const (
	// trustTime is how long we go by what nobody watches. It outlasts a crawl over a slow link.
	trustTime = 3 * time.Second
	// streakTime is the longest pause within one piece of work, such as a search.
	streakTime = time.Second

	// The number of entries to list ahead grows from the least to the most with each miss in a row.
	minListAhead, maxListAhead = 512, 16384
	// nearTime is the round trip below which fetching on the off chance costs more than a miss.
	nearTime = 3 * time.Millisecond
	// maxHints bounds the directories in one request.
	maxHints = 512
	// smallDirBytes is the size up to which a directory is cheap to list on the off chance.
	smallDirBytes = 64 << 10
)

// A listCall is a request for listings. They arrive on the feed, before or after its answer.
type listCall struct {
	feed     *feed
	returned bool
	last     uint64
	err      error
}

func (c *listCall) finished() bool {
	return c.feed.ctx.Err() != nil || c.returned && (c.err != nil || c.feed.reports >= c.last)
}

func (v *View) recent(d *directory) bool {
	return d.listed && d.checkedTurn == v.turn && time.Since(d.checked) < trustTime
}

func (v *View) current(d *directory) bool { return d.listed && d.watched || v.recent(d) }

// ensureListed waits until the entries of dir can be relied on.
func (v *View) ensureListed(c Caller, dir *node) error {
	if dir.dir == nil {
		return syscall.ENOTDIR
	}
	if dir.dir.used = time.Now(); v.current(dir.dir) {
		return nil
	}
	return v.list(c, dir)
}

// list waits for a new listing of dir, and asks for the others beside it.
func (v *View) list(c Caller, dir *node, others ...*node) error {
	d := dir.dir
	merges := d.merges
	answered := func() bool { return d.merges != merges && (d.listed || d.failure != nil) }
	for range maxTries {
		f, err := v.liveFeed(c)
		if err != nil {
			return err
		}
		if _, _, ok := dir.locate(); !ok {
			return syscall.ESTALE
		}
		if !answered() && (d.call == nil || d.call.finished()) {
			v.startList(f, append(others, dir), v.listAhead(dir))
		}
		call := d.call
		if err := v.wait(c, func() bool { return answered() || call.finished() }); err != nil {
			return err
		}
		if answered() {
			if parent := dir.parent(); parent != nil && fsbridge.IsAbsent(d.failure) {
				parent.dir.checked = time.Time{}
				return syscall.ESTALE // the kernel then looks the name up again
			}
			return d.failure
		}
	}
	return errRestless
}

// startList completes request with dirs, and sends it.
func (v *View) startList(f *feed, dirs []*node, request protocol.ListRequest) *listCall {
	call := &listCall{feed: f}
	request.Feed = f.name
	for _, dir := range dirs {
		if p, after, ok := dir.locate(); ok {
			request.Dirs, request.After = append(request.Dirs, p), max(request.After, after)
			dir.dir.call = call
		}
	}
	if request.After != 0 {
		v.hurry()
	}
	f.calls.Go(func() {
		start := time.Now()
		last, err := protocol.List.Call(f.ctx, v.options.Conn, request)
		if err != nil {
			f.cancel(err) // what is wrong with a directory comes in its listing; this is worse
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		f.took(start)
		call.returned, call.last, call.err = true, last, err
		v.broadcast()
	})
	return call
}

// A walk is the pattern of the latest directories that were wanted and not there.
type walk struct {
	last   *node
	at     time.Time
	budget int
}

// listAhead decides what to ask for beside dir. Going down one path earns a little of what lies
// below. Moving sideways is how a search looks, and earns the rest of the tree that it moves in.
func (v *View) listAhead(dir *node) (request protocol.ListRequest) {
	w, below := &v.walk, minListAhead
	if v.feed.near() && v.root.dir.watched {
		below = 0
	}
	switch {
	case w.last == nil || time.Since(w.at) > streakTime:
		w.budget = below
	case dir.dir.merges > 0 && !dir.dir.watched:
		// Listed before and merely out of date, which says nothing of where the user is going.
	case dir.within(w.last):
		w.budget = min(w.budget+below, maxListAhead)
	default:
		w.budget = min(max(4*w.budget, minListAhead), maxListAhead)
		if scope := commonAncestor(dir, w.last); scope != nil {
			request.Hints = v.unlisted(scope, dir)
		}
	}
	w.last, w.at, request.Budget = dir, time.Now(), w.budget
	return request
}

// unlisted returns directories in scope that are not listed, those that follow from first.
func (v *View) unlisted(scope, from *node) (hints []protocol.Hint) {
	steps := 0
	var search func(dir *node, texts []string)
	search = func(dir *node, texts []string) {
		for _, text := range texts {
			if steps++; steps > 16*maxListAhead || len(hints) >= maxHints {
				return
			}
			switch child := dir.dir.children[text]; {
			case child.dir == nil:
			case v.current(child.dir):
				search(child, child.dir.names())
			default:
				if p, after, ok := child.locate(); ok && after == 0 {
					hints = append(hints, protocol.Hint{Dir: p, Size: child.info.Size})
				}
			}
		}
	}
	for n := from; n != scope && n.parent() != nil; n = n.parent() {
		texts := n.parent().dir.names()
		i, _ := slices.BinarySearch(texts, n.names[0].text)
		search(n.parent(), texts[i+1:])
		search(n.parent(), texts[:i])
	}
	return hints
}

// recheck lists again the directories that the kernel believes in and the guest has stopped
// watching. Dropping their entries from the kernel instead would cut off every shell inside them.
type recheck struct {
	dirs              map[*node]bool
	started, finished uint64 // rounds
}

// expire withdraws our trust from the listings of a tree.
func (v *View) expire(top *node) {
	top.visit(func(n *node) {
		if d := n.dir; d != nil {
			if d.served || d.live() && n.lookups > 0 {
				v.recheck.dirs[n] = true
			}
			d.unlist()
			d.freshUntil = time.Time{}
		}
	})
	v.broadcast()
}

// recheckOpenFiles lists the unwatched directories of open files, which no lookup passes through.
func (v *View) recheckOpenFiles() {
	for _, h := range v.handles {
		if dir := h.node.parent(); h.node.file != nil && dir != nil && !dir.dir.live() && !v.recent(dir.dir) && dir.dir.failure == nil {
			v.recheck.dirs[dir] = true
			v.broadcast()
		}
	}
}

func (v *View) keepRechecking() {
	v.mu.Lock()
	defer v.mu.Unlock()
	r := &v.recheck
	for v.idle(func() bool { return len(r.dirs) > 0 && v.connected() }) {
		dirs := slices.Collect(maps.Keys(r.dirs))
		clear(r.dirs)
		r.started++
		var calls []*listCall
		for batch := range slices.Chunk(dirs, maxHints) {
			calls = append(calls, v.startList(v.feed, batch, protocol.ListRequest{}))
		}
		for _, call := range calls {
			v.idle(call.finished)
		}
		r.finished++
		v.broadcast()
	}
}

// awaitRecheck waits until all that is now out of date has been listed again.
func (v *View) awaitRecheck(c Caller) error {
	for range maxTries {
		f, err := v.liveFeed(c)
		if err != nil {
			return err
		}
		round := v.recheck.started
		if len(v.recheck.dirs) > 0 {
			round++
		}
		err = v.wait(c, func() bool {
			return v.recheck.finished >= round || v.recheck.finished == v.recheck.started && len(v.recheck.dirs) == 0
		})
		if err != nil || f.ctx.Err() == nil {
			return err
		}
	}
	return errRestless
}

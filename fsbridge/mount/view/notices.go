package view

import "slices"

// A Kernel caches what a view has answered. Its methods may wait for calls on the view to return.
type Kernel interface {
	// DropEntry makes it look a name up again.
	DropEntry(dir uint64, name string)
	// DropNode makes it ask again for a node's attributes and, if data is set, for its content. It
	// reports false if the kernel does not have the node.
	DropNode(id uint64, data bool) bool
	// Prune asks it to forget a node unless that is in use.
	Prune(id uint64)
}

const (
	// maxMissed bounds the absent names of one directory that the kernel may remember.
	maxMissed = 512
	// maxOvertaking is how many requests a notice lets go first before it insists.
	maxOvertaking = 4
)

type staleness uint8

const (
	staleAttr staleness = 1 << iota
	staleData
	unwanted
)

// A notice is about a node, or else about a name.
type notice struct {
	node *node
	at   name
}

type notices struct {
	kernel       Kernel
	queue        []notice
	queued, done uint64
	wake         chan struct{}
}

// Attach starts telling kernel what has changed, until the view is closed.
func (v *View) Attach(kernel Kernel) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.notices.kernel, v.notices.wake = kernel, make(chan struct{}, 1)
	v.workers.Go(func() {
		for {
			select {
			case <-v.ctx.Done():
				return
			case <-v.notices.wake:
				v.deliverNotices()
			}
		}
	})
}

func (v *View) post(n notice) {
	v.notices.queue = append(v.notices.queue, n)
	v.notices.queued++
	signal(v.notices.wake)
}

func (v *View) noticeEntry(at name) {
	delete(at.dir.dir.missed, at.text)
	if at.dir.lookups > 0 && v.notices.kernel != nil {
		at.dir.stale++
		v.post(notice{at: at})
	}
}

func (v *View) noticeMissed(dir *node) {
	for text := range dir.dir.missed {
		v.noticeEntry(name{dir, text})
	}
}

func (v *View) noticeNode(n *node, what staleness) {
	if n.lookups == 0 || v.notices.kernel == nil {
		return
	}
	if n.queued == 0 {
		n.stale++
		v.post(notice{node: n})
	}
	n.queued |= what
}

// withdraw takes back what the kernel was told to keep of a directory that is no longer watched.
func (v *View) withdraw(dir *node) {
	if !dir.dir.served {
		return
	}
	dir.dir.served = false
	v.noticeMissed(dir)
	v.noticeNode(dir, staleAttr)
	for text, child := range dir.dir.children {
		if child.lookups > 0 {
			v.noticeEntry(name{dir, text})
			v.noticeNode(child, staleAttr)
		}
	}
}

func (v *View) deliverNotices() {
	v.mu.Lock()
	defer v.mu.Unlock()
	defer v.broadcast()
	for len(v.notices.queue) > 0 && !v.closed {
		batch := v.notices.queue
		v.notices.queue = nil
		for _, next := range batch {
			v.deliver(next)
			v.notices.done++
		}
		v.broadcast()
	}
}

// holdUp notes that a request about these nodes waits, until the function that it returns is called.
func (v *View) holdUp(ids [2]uint64) func() {
	nodes := slices.DeleteFunc([]*node{v.known[ids[0]], v.known[ids[1]]}, func(n *node) bool { return n == nil })
	for _, n := range nodes {
		n.waiting++
	}
	return func() {
		for _, n := range nodes {
			n.waiting--
			n.waits++
		}
		if v.notices.done < v.notices.queued {
			v.broadcast()
		}
	}
}

// awaitUnlocked waits here rather than in the kernel for the requests that may hold n's locks. A
// process that is killed while it waits in there cannot die, and so never fails those requests.
func (v *View) awaitUnlocked(n *node) {
	waits := n.waits
	v.idle(func() bool { return n.waiting == 0 || n.waits-waits > maxOvertaking })
}

// deliver lets go of the lock meanwhile.
func (v *View) deliver(next notice) {
	kernel, n, at := v.notices.kernel, next.node, next.at
	if n == nil {
		v.awaitUnlocked(at.dir)
		v.mu.Unlock()
		kernel.DropEntry(at.dir.id, at.text)
		v.mu.Lock()
		at.dir.stale--
		return
	}
	if n.queued&staleData != 0 {
		v.awaitUnlocked(n)
	}
	what := n.queued
	if n.queued = 0; len(n.names) > 0 && n.lookups > 0 {
		at = n.names[0]
	}
	v.mu.Unlock()
	if what != unwanted && !kernel.DropNode(n.id, what&staleData != 0) && at.dir != nil {
		// Our answer with the old attributes is still on its way. The kernel holds the directory
		// until it has taken that in, and so makes DropEntry wait for it.
		kernel.DropEntry(at.dir.id, at.text)
		kernel.DropNode(n.id, what&staleData != 0)
	}
	if what&unwanted != 0 {
		kernel.Prune(n.id)
	}
	v.mu.Lock()
	n.stale--
}

// signal leaves a token in a channel of capacity one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

package view

// A Kernel caches what a view has answered. Its methods may wait for calls on the view to return.
type Kernel interface {
	// DropEntries makes it look names up again.
	DropEntries(dir uint64, names ...string)
	// DropNode makes it ask again for a node's attributes and, if data is set, for its content. It
	// reports false if the kernel does not have the node.
	DropNode(id uint64, data bool) bool
	// Prune asks it to forget a node unless that is in use.
	Prune(id uint64)
}

const (
	// maxMissed bounds the absent names of one directory that the kernel may remember.
	maxMissed = 512
	// maxDropped is how many names the kernel is told of at once.
	maxDropped = 512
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

// noticeListing is for a program that has dir open, and may rewind it. Others learn as they open it.
func (v *View) noticeListing(dir *node) {
	if dir.dir.readers > 0 {
		v.noticeNode(dir, staleData)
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
	for len(v.notices.queue) > 0 && !v.closed {
		count := 1
		if n := v.notices.queue[0].node; n != nil {
			v.deliverNode(n)
		} else {
			count = v.deliverEntries()
		}
		clear(v.notices.queue[:count])
		v.notices.queue, v.notices.done = v.notices.queue[count:], v.notices.done+uint64(count)
		v.broadcast()
	}
}

// deliverEntries delivers the first notices as far as they are about names in one directory, and
// returns their number. Like deliverNode, it lets go of the lock meanwhile.
func (v *View) deliverEntries() int {
	dir := v.notices.queue[0].at.dir
	var texts []string
	for _, next := range v.notices.queue {
		if next.at.dir != dir || len(texts) == maxDropped {
			break
		}
		texts = append(texts, next.at.text)
	}
	v.mu.Unlock()
	v.notices.kernel.DropEntries(dir.id, texts...)
	v.mu.Lock()
	dir.stale -= int32(len(texts))
	return len(texts)
}

func (v *View) deliverNode(n *node) {
	kernel, what := v.notices.kernel, n.queued
	var at name
	if n.queued = 0; len(n.names) > 0 && n.lookups > 0 {
		at = n.names[0]
	}
	v.mu.Unlock()
	if what != unwanted && !kernel.DropNode(n.id, what&staleData != 0) && at.dir != nil {
		// Our answer with the old attributes is still on its way. The kernel holds the directory
		// until it has taken that in, and so makes DropEntries wait for it.
		kernel.DropEntries(at.dir.id, at.text)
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

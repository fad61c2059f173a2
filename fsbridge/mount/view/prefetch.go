package view

import (
	"slices"
	"time"
)

const (
	// missCredit is how many bytes of further files one file earns that had to be waited for.
	missCredit = 256 << 10
	// maxCredit bounds what is fetched in vain when a search stops.
	maxCredit = 8 << 20
	// maxPrefetchFile is the largest file that is fetched before it is opened.
	maxPrefetchFile = 2 << 20
	// fileCharge is what a file costs beyond its bytes.
	fileCharge = 1 << 10
	// maxPrefetchSteps bounds the entries passed over with the lock held.
	maxPrefetchSteps = 4096
)

// prefetch is read-ahead across files. It follows the tree in the order of names, as searches and
// git do, from the last file that had to be waited for, and stays in the tree that the latest such
// files span. Every byte that it fetches must first be earned: by a miss or, several times over, by
// reading a byte that it fetched.
type prefetch struct {
	scope  *node
	at     time.Time
	credit int64
	misses int64 // in a row
	cursor []frame
}

// A frame is what is left to visit of one directory.
type frame struct {
	dir   *node
	texts []string
}

// missed notes that opening n had to wait.
func (v *View) missed(n *node) {
	p, dir := &v.prefetch, n.parent()
	if dir == nil {
		return
	}
	if p.scope == nil || time.Since(p.at) > streakTime {
		if p.scope, p.credit, p.misses = dir, 0, 0; v.feed.near() {
			p.credit = -missCredit // it may be the only file that is wanted
		}
	} else if p.scope = commonAncestor(p.scope, dir); p.scope == nil {
		p.scope = dir
	}
	// Many misses mean an order that we cannot follow, as in git's loose objects, and so earn more.
	p.misses++
	p.at, p.credit, p.cursor = time.Now(), min(p.credit+missCredit*min(1+p.misses/4, 8), maxCredit), nil
	for at := n; at != p.scope && at.parent() != nil; at = at.parent() {
		texts := at.parent().dir.names()
		i, _ := slices.BinarySearch(texts, at.names[0].text)
		if at == n {
			// Compilers and editors read a directory in no particular order, so the files before it follow.
			before := slices.DeleteFunc(slices.Clone(texts[max(0, i-maxPrefetchSteps):i]), func(text string) bool { return dir.dir.children[text].dir != nil })
			p.cursor = append(p.cursor, frame{dir, texts[i+1:]}, frame{dir, before})
		} else {
			p.cursor = append(p.cursor, frame{at.parent(), texts[i+1:]})
		}
	}
	slices.Reverse(p.cursor)
	v.pump()
}

// consumed notes that some of n has been read.
func (v *View) consumed(n *node, size int64) {
	if p := &v.prefetch; n.file.prefetched {
		p.at, p.credit = time.Now(), min(p.credit+4*(size+fileCharge), maxCredit)
		v.pump()
	}
}

// pump fetches further files while there is credit and room.
func (v *View) pump() {
	p := &v.prefetch
	if len(p.cursor) == 0 || !v.connected() || v.closed || time.Since(p.at) > streakTime {
		return
	}
	// Half of the room is left for read-ahead; and refilling in bulk makes for fewer requests.
	full := func(share int) bool {
		return v.feed.aheadCount >= maxAheadCount/share || v.feed.aheadBytes >= maxAheadBytes/share
	}
	if full(4) {
		return
	}
	for steps := 0; len(p.cursor) > 0 && p.credit > 0 && !full(2) && steps < maxPrefetchSteps; steps++ {
		top := &p.cursor[len(p.cursor)-1]
		if len(top.texts) == 0 {
			p.cursor = p.cursor[:len(p.cursor)-1]
			continue
		}
		n := top.dir.dir.children[top.texts[0]]
		if n != nil && n.dir != nil && !n.dir.listed && n.dir.merges == 0 && n.info.Size <= smallDirBytes {
			if n.dir.call == nil {
				p.credit -= 4 * fileCharge
				v.startList(v.feed, []*node{n}, v.listAhead(n))
			}
			if n.dir.call != nil && !n.dir.call.finished() {
				return // its listing will bring us back
			}
		}
		top.texts = top.texts[1:]
		switch {
		case n == nil:
		case n.dir != nil && n.dir.listed:
			p.cursor = append(p.cursor, frame{n, n.dir.names()})
		case n.info.Mode.IsRegular() && n.info.Size > 0 && n.info.Size <= min(maxPrefetchFile, p.credit+missCredit):
			v.prefetchFile(n)
		}
	}
}

func (v *View) prefetchFile(n *node) {
	f := v.fileOf(n)
	if f.opens > 0 || !v.settledInGuest(n) {
		return
	}
	v.fetchMissing(n, 0, n.info.Size, func(ft *fetch) bool {
		if ft.speculative = true; !v.fetchAhead(ft) {
			return false
		}
		f.prefetched = true
		v.prefetch.credit -= int64(ft.charge) + fileCharge
		return true
	})
}

package view

import (
	"slices"
	"time"
)

// A directory is what is known of the entries of one.
type directory struct {
	children map[string]*node
	sorted   []string          // the keys of children but for changes; replaced, never changed
	changes  []string          // names that have come or gone since
	touched  map[string]uint64 // names, and the unacknowledged op that last changed them
	missed   map[string]bool   // names that the kernel remembers as absent
	// probed are the names that were asked for singly, in a large directory that is watched and not listed.
	probed map[string]bool

	listed  bool
	watched bool
	served  bool // the kernel may hold entries of it, and believes that it will be told of changes
	kept    bool // the kernel may hold its listing, which is still true
	merges  uint64
	failure error // of the last attempt to list it
	call    *listCall
	readers int // open handles

	checked     time.Time // when it was listed
	checkedTurn uint64
	used        time.Time
	freshUntil  time.Time // if the user made it, and nobody else is known to have been in it
	madeTurn    uint64
}

func newDirectory() *directory { return &directory{children: map[string]*node{}} }

// live reports whether its children are true, and we will be told of changes.
func (d *directory) live() bool { return d.watched && (d.listed || d.probed != nil) }

// unlist withdraws our trust from its children.
func (d *directory) unlist() { d.listed, d.probed, d.kept = false, nil, false }

// change notes that a name has come or gone.
func (d *directory) change(text string) {
	d.kept = false
	if d.changes = append(d.changes, text); len(d.changes) > 2*len(d.children)+64 {
		d.names()
	}
}

// names returns the keys of children in order. A few changes to a large directory cost only a copy.
func (d *directory) names() []string {
	if len(d.changes) == 0 {
		return d.sorted
	}
	slices.Sort(d.changes)
	merged, rest := make([]string, 0, len(d.children)), d.sorted
	for _, text := range slices.Compact(d.changes) {
		i, found := slices.BinarySearch(rest, text)
		if merged, rest = append(merged, rest[:i]...), rest[i:]; found {
			rest = rest[1:]
		}
		if d.children[text] != nil {
			merged = append(merged, text)
		}
	}
	merged = append(merged, rest...)
	d.sorted, d.changes = merged, nil
	return d.sorted
}

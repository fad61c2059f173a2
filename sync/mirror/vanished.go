package mirror

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/internal/fault"
	"clawbridge/sync/replica"
	"clawbridge/sync/tree"
)

// Deletions in the sandbox while no call runs are held if they are this many files, or half of all
// and at least the lesser number. Fewer come home with the next call, or after a quiet spell.
const (
	massDeletion  = 20
	leastDeletion = 3
	quietSpell    = time.Second
)

const heldReason = "the sandbox lost many files while no command ran; `sync resolve` settles it"

// vanished holds back the deletions that no call accounts for. The zero value is ready.
type vanished struct {
	paths  tree.Set
	files  int
	held   bool // they wait for the user
	latest time.Time
}

func (v *vanished) note(u replica.Update, base *tree.Entry, unattended bool) {
	_, inGit := tree.GitDirOf(u.Path)
	switch {
	case u.Entry != nil:
		delete(v.paths, u.Path)
	case unattended && base != nil && !u.Moved && !inGit && !v.paths.Has(u.Path):
		if v.paths == nil {
			v.paths = tree.Set{}
		}
		if v.paths.Add(u.Path); base.Kind != tree.Dir {
			v.files++
		}
		v.latest = time.Now()
	}
}

// judgeVanished decides on the deletions that wait. Unless final, more may be on their way.
func (m *Mirror) judgeVanished(final bool) error {
	f := m.feed
	v := &f.vanished
	switch {
	case len(v.paths) == 0:
		*v = vanished{}
	case f.remote.Len() == 0 && (v.files >= leastDeletion || !v.held && m.journal.Base.Len() > 1):
		m.notice("the sandbox's workspace was emptied while no command ran, so it is filled again")
		m.dirty.Add(fsbridge.Root)
		*v = vanished{}
		return m.journal.Reset(m.ctx, m.journal.Header, &tree.Tree{})
	case v.held:
	case v.files >= massDeletion || v.files >= leastDeletion && 2*v.files >= m.countFiles():
		v.held = true
		m.notice(fmt.Sprintf("%d files vanished from the sandbox while no command ran, and are kept on the host; "+
			"`sync resolve . --keep local` sends them again, and `--keep sandbox` deletes them", v.files))
	case final || time.Since(v.latest) >= quietSpell:
		for p := range v.paths {
			m.dirty.Add(p)
		}
		*v = vanished{}
	}
	return nil
}

// countFiles counts the base's files, as far as a mass deletion's half depends on it.
func (m *Mirror) countFiles() (files int) {
	for p, e := range m.journal.Base.Below(fsbridge.Root) {
		if _, inGit := tree.GitDirOf(p); e.Kind != tree.Dir && !inGit {
			if files++; files > 2*massDeletion {
				break
			}
		}
	}
	return files
}

// distrustAbsence follows an opening. What is missing now went while nothing watched, so it leaves
// the base, and is thereby copied again rather than deleted on the other side.
func (m *Mirror) distrustAbsence() error {
	base := m.journal.Base
	if m.local.Tree.Len() == 0 && base.Len() > 0 {
		m.notice("the workspace " + m.Workspace.Dir + " was found empty, so it is filled again from the sandbox")
		return m.journal.Reset(m.ctx, m.journal.Header, &tree.Tree{})
	}
	var missing []tree.Change
	for p, e := range base.Below(fsbridge.Root) {
		if m.feed.remote.Get(p) == nil && m.feed.remote.HasDir(p.Dir()) && !m.packedAway(p) {
			missing = append(missing, tree.Change{Path: p})
			m.noteRestoring(p, e)
			for inner, e := range base.Below(p) {
				m.noteRestoring(inner, e)
			}
		}
	}
	m.restored += len(missing)
	return m.journal.Record(m.ctx, missing)
}

var errRestored = fault.Unavailable.Errorf("the mirror was cut off meanwhile, and has sent the files that were missing from the sandbox again")

func (m *Mirror) noteRestoring(p tree.Path, e *tree.Entry) {
	if m.restoring == nil {
		m.restoring = map[tree.Path]*tree.Entry{}
	}
	if e != nil {
		m.restoring[p] = e
	}
}

// noteReturned puts back into the base the missing files that the sandbox has made anew before their
// copies arrived. The host has not changed those, so they are edits and no conflicts.
func (m *Mirror) noteReturned() error {
	var returned []tree.Change
	base, entered := m.journal.Base, tree.Set{}
	for _, p := range slices.Sorted(maps.Keys(m.restoring)) { // a directory comes before what it holds
		was, now := m.restoring[p], m.feed.remote.Get(p)
		switch {
		case base.Get(p) != nil || !tree.SameContent(m.local.Tree.Get(p), was):
		case now == nil:
			continue
		case (was.Kind == tree.Dir) == (now.Kind == tree.Dir) && (base.HasDir(p.Dir()) || entered.Has(p.Dir())):
			returned = append(returned, tree.Change{Path: p, Want: was})
			entered.Add(p)
		}
		delete(m.restoring, p)
	}
	return m.journal.Record(m.ctx, returned)
}

// packedAway reports whether p is a ref that git itself may have removed in the sandbox.
func (m *Mirror) packedAway(p tree.Path) bool {
	gitDir, ok := tree.GitDirOf(p)
	return ok && strings.Contains(string(p[len(gitDir):]), "/refs/") && m.feed.remote.Get(gitDir.Join("HEAD")) != nil
}

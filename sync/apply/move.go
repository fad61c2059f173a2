package apply

import (
	"context"
	"slices"

	"clawbridge/fsbridge"
	"clawbridge/internal/parallel"
	"clawbridge/sync/scan"
	"clawbridge/sync/tree"
)

// Move makes by a rename each pair of changes that only gives a file another name, as far as that
// is simple, and the directories that this needs. Nothing is read, written or dropped. It returns a
// Result for each change that it made, by path, and updates the From of those that are left to Apply.
func (a Applier) Move(ctx context.Context, changes []tree.Change) map[tree.Path]Result {
	pairs := findPairs(changes)
	if len(pairs) == 0 {
		return nil
	}
	b := a.newBatch(ctx, nil)
	usable := b.makeWay(changes, pairs)
	entries := make([]*tree.Entry, len(pairs))
	// Renames between directories take one lock for the whole file system, so a second worker only
	// overlaps the checks.
	parallel.Each(max(a.FS.Workers()/2, 1), len(pairs), func(i int) {
		if ctx.Err() == nil && usable[pairs[i].to.Path.Dir()] {
			entries[i] = b.move(pairs[i])
		}
	})
	made, went := map[tree.Path]Result{}, map[tree.Path]tree.Path{}
	for i, pair := range pairs {
		if entries[i] != nil {
			made[pair.from.Path], made[pair.to.Path], went[pair.from.Path] = Result{}, Result{Entry: entries[i]}, pair.to.Path
		}
	}
	for i, c := range changes {
		if to, ok := went[c.From]; ok && to != c.Path {
			changes[i].From = to
		}
	}
	return made
}

// A pair removes a file, and makes the same one elsewhere.
type pair struct{ from, to *tree.Change }

func findPairs(changes []tree.Change) (pairs []pair) {
	if !slices.ContainsFunc(changes, tree.Change.Copies) {
		return nil
	}
	removals := map[tree.Path]*tree.Change{}
	for i, c := range changes {
		if c.Want == nil && c.Was.Is(tree.File) {
			removals[c.Path] = &changes[i]
		}
	}
	for i, c := range changes {
		if from := removals[c.From]; from != nil && c.Was == nil && tree.Same(from.Was, c.Want) {
			pairs = append(pairs, pair{from, &changes[i]})
			delete(removals, c.From)
		}
	}
	return pairs
}

// makeWay makes the new directories that pairs lead into, and tells which directories can be used.
// One whose name is not free yet is left to Apply.
func (b *batch) makeWay(changes []tree.Change, pairs []pair) map[tree.Path]bool {
	changed := map[tree.Path]tree.Change{}
	for _, c := range changes {
		if c.Want.Is(tree.Dir) != c.Was.Is(tree.Dir) {
			changed[c.Path] = c
		}
	}
	usable := map[tree.Path]bool{fsbridge.Root: true}
	var try func(dir tree.Path) bool
	try = func(dir tree.Path) bool {
		ok, tried := usable[dir]
		if !tried {
			c, changes := changed[dir]
			ok = try(dir.Dir()) && (!changes || c.Was == nil && b.FS.Mkdir(b.ctx, dir, c.Want.Mode|ownerAll) == nil)
			usable[dir] = ok
		}
		return ok
	}
	for _, pair := range pairs {
		try(pair.to.Path.Dir())
	}
	return usable
}

// move returns the file under its new name, or nil if it has its old one.
func (b *batch) move(p pair) *tree.Entry {
	from, to := p.from.Path, p.to.Path
	now, err := b.describe(from)
	// A file that was made anew has a new time, which a build may go by.
	if err != nil || !tree.Same(now, p.to.Want) || now.SetID || now.ModTime/1e9 != p.to.Want.ModTime/1e9 {
		return nil
	}
	if b.FS.Rename(b.ctx, from, to, fsbridge.NoReplace) != nil {
		return nil
	}
	info, still := b.still(to, now)
	if !still {
		_ = b.FS.Rename(context.WithoutCancel(b.ctx), to, from, fsbridge.NoReplace) // or else the edit stays under the new name
		return nil
	}
	moved := scan.Written(now, info)
	moved.FromSandbox = p.from.Was.FromSandbox
	return moved
}

package place

import (
	"context"
	"slices"

	"clawbridge/fsbridge"
	"clawbridge/internal/wire"
	"clawbridge/sync/tree"
)

// guard grants the lease, and returns when something touches what was installed, as `git clean -x`
// does. Where nothing can be watched, the lease lasts as long as the session.
func guard(ctx context.Context, trees fsbridge.Trees, job *installation, s *wire.Stream) error {
	var watcher fsbridge.Watcher
	var changed <-chan struct{}
	installed := tree.Set{}
	if len(job.skills) > 0 {
		if w, err := trees.Watch(job.Target.Root); err == nil {
			defer w.Close()
			watcher, changed, installed = w, w.Changed(), watchSkills(w, job.skills)
		}
	}
	if err := s.Send(wire.None{}); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
			if changes := watcher.Drain(); changes.Lost || slices.ContainsFunc(changes.Paths, installed.Has) {
				return nil
			}
		}
	}
}

// watchSkills returns the installed paths, and the directories above them.
func watchSkills(watcher fsbridge.Watcher, skills []*incoming) tree.Set {
	installed := tree.Set{}
	for _, skill := range skills {
		_ = watcher.Add(skill.home) // what cannot be watched goes unguarded
		for p := skill.home; p != fsbridge.Root; p = p.Dir() {
			installed.Add(p)
		}
		for _, entry := range skill.entries {
			installed.Add(skill.home.Join(entry.Path))
			if entry.Want.Is(tree.Dir) {
				_ = watcher.Add(skill.home.Join(entry.Path))
			}
		}
	}
	return installed
}

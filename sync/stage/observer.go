package stage

import (
	"context"
	"slices"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/sync/stage/place"
)

// coarsestClock is how late a write can come and still leave a file's times the same.
const coarsestClock = 2 * time.Second

// An observer lists directories, and tells later whether any of them may have changed. It watches
// what it can. A directory that is missing or cannot be watched is listed again to compare.
type observer struct {
	trees    fsbridge.Trees
	watchers map[string]fsbridge.Watcher // by root; nil where there can be none
	polled   []listing
	unsure   bool
}

type listing struct {
	at      place.Location
	entries []fsbridge.Entry
	failed  bool
}

func (o *observer) read(ctx context.Context, at place.Location) ([]fsbridge.Entry, error) {
	return fsbridge.InTree(ctx, o.trees, at.Root, func(dir fsbridge.FS) ([]fsbridge.Entry, error) { return dir.List(ctx, at.Path) })
}

func (o *observer) list(ctx context.Context, at place.Location) ([]fsbridge.Entry, error) {
	watched := o.watch(ctx, at)
	recent := time.Now().Add(-coarsestClock).UnixNano()
	entries, err := o.read(ctx, at)
	if !watched || err != nil {
		o.polled = append(o.polled, listing{at, entries, err != nil})
		o.unsure = o.unsure || slices.ContainsFunc(entries, func(e fsbridge.Entry) bool { return e.Info.ChangeTime > recent })
	}
	return entries, err
}

func (o *observer) watch(ctx context.Context, at place.Location) bool {
	watcher, tried := o.watchers[at.Root]
	if !tried {
		// Most projects have no skills, and should not be watched for their sake.
		if _, err := o.read(ctx, at); err != nil {
			return false
		}
		watcher, _ = o.trees.Watch(at.Root) // without one, the directory is polled
		o.watchers[at.Root] = watcher
	}
	return watcher != nil && watcher.Add(at.Path) == nil
}

// changed may be asked until it says yes.
func (o *observer) changed(ctx context.Context) bool {
	for _, watcher := range o.watchers {
		if watcher != nil {
			if changes := watcher.Drain(); changes.Lost || len(changes.Paths) > 0 {
				return true
			}
		}
	}
	return o.unsure || slices.ContainsFunc(o.polled, func(was listing) bool {
		entries, err := o.read(ctx, was.at)
		return (err != nil) != was.failed || !slices.EqualFunc(entries, was.entries, func(a, b fsbridge.Entry) bool {
			a.Info.AccessTime = b.Info.AccessTime
			return a == b
		})
	})
}

func (o *observer) close() {
	for _, watcher := range o.watchers {
		if watcher != nil {
			watcher.Close()
		}
	}
}

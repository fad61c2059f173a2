package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/internal/fault"
	"clawbridge/internal/parallel"
	"clawbridge/sync/internal/record"
	"clawbridge/sync/scan"
	"clawbridge/sync/tree"
)

// ErrChanged means that a file was no longer the version to be kept.
var ErrChanged = errors.New("it changed while it was being saved")

// A Recorder writes one turn, in as many steps as that takes.
type Recorder struct {
	store *Store
	cause string
	id    int
	list  *record.Log[page]
	ends  map[pack]int64
}

// Begin starts a turn. Its files appear with its first change.
func (s *Store) Begin(cause string) *Recorder {
	return &Recorder{store: s, cause: cause, ends: map[pack]int64{}}
}

// ID returns the turn's number, or 0 while it has no change.
func (r *Recorder) ID() int { return r.id }

// Close ends the turn.
func (r *Recorder) Close() error {
	if r.list == nil {
		return nil
	}
	return r.list.Close()
}

// start comes before each step, and returns the room that there is for versions.
func (r *Recorder) start(ctx context.Context) (room int64, err error) {
	space, err := r.store.dir.Space(ctx)
	if err == nil && space.NearlyFull() {
		err = fault.WithFix(fmt.Errorf("the disk of the state directory is nearly full%.0w", syscall.ENOSPC), "make room there; the sandbox keeps its changes until then")
	}
	if err != nil {
		return 0, err
	}
	return space.Room(), r.openList(ctx)
}

func (r *Recorder) openList(ctx context.Context) (err error) {
	s := r.store
	if now := time.Now(); now.Sub(s.pruned) > time.Hour || s.grown > MaxSandboxBytes/16 {
		if err := s.Prune(ctx, now); err != nil {
			return err
		}
	}
	for r.list == nil {
		r.list, err = listFormat.Open(ctx, s.dir, fileOf(s.next, ""), 0, fsbridge.Exclusive)
		if err != nil && !errors.Is(err, syscall.EEXIST) {
			return err
		}
		if s.next++; err == nil {
			r.id = s.next - 1
			return r.list.Append(ctx, page{Time: time.Now().UnixNano(), Cause: r.cause})
		}
	}
	return nil
}

// Keep saves what changes are about to drop from workspace; a Was that is FromSandbox is the
// sandbox's own, and is not saved if it only grows. A change for which it returns an error is not on
// record, and must not be made.
func (r *Recorder) Keep(ctx context.Context, workspace fsbridge.FS, workers int, changes []tree.Change) ([]error, error) {
	failures, err := r.keep(ctx, workspace, workers, changes)
	if err != nil {
		return nil, fmt.Errorf("write the history: %w", err)
	}
	return failures, nil
}

// Note records changes that dropped nothing, since they moved files. A call of Keep, even with no
// changes, comes before they are made.
func (r *Recorder) Note(ctx context.Context, changes []tree.Change) error {
	if len(changes) == 0 {
		return nil
	}
	versions := make([]version, len(changes))
	for i, c := range changes {
		versions[i].Change = tree.Change{Path: c.Path, Was: c.Was, Want: c.Want}
	}
	return r.add(ctx, versions)
}

func (r *Recorder) add(ctx context.Context, versions []version) error {
	var pages []page
	for group := range slices.Chunk(versions, record.GroupSize) {
		pages = append(pages, page{Versions: group})
	}
	return r.list.Append(ctx, pages...)
}

func (r *Recorder) keep(ctx context.Context, workspace fsbridge.FS, workers int, changes []tree.Change) ([]error, error) {
	room, err := r.start(ctx)
	if err != nil {
		return nil, err
	}
	failures := make([]error, len(changes))
	versions, packs := make([]version, len(changes)), map[pack]fsbridge.File{}
	defer func() {
		for _, file := range packs {
			file.Close()
		}
	}()
	for i, c := range changes {
		v := &versions[i]
		if v.Change = c; !c.Appends() {
			v.Change.From = ""
		}
		if !c.Drops() || c.Was.FromSandbox && (c.Appends() || r.ends[sandboxPack]+c.Was.Size > MaxSandboxBytes || c.Was.Size > room) {
			continue
		}
		if c.Was.Size > room {
			failures[i] = fmt.Errorf("the history has no room on its disk for the version that would be lost%.0w", syscall.ENOSPC)
			continue
		}
		room -= c.Was.Size
		if v.Pack = hostPack; c.Was.FromSandbox {
			v.Pack, r.store.grown = sandboxPack, r.store.grown+c.Was.Size
		}
		if packs[v.Pack] == nil {
			file, err := r.openPack(ctx, v.Pack)
			if err != nil {
				return nil, err
			}
			packs[v.Pack] = file
		}
		v.Offset = r.ends[v.Pack]
		r.ends[v.Pack] += c.Was.Size
	}
	parallel.Each(workers, len(versions), func(i int) {
		if v := versions[i]; v.Pack != "" {
			failures[i] = save(ctx, workspace, v, packs[v.Pack])
		}
	})
	var saved []version
	for i, v := range versions {
		if failures[i] == nil {
			saved = append(saved, v)
		}
	}
	if err := r.add(ctx, saved); err != nil || packs[hostPack] == nil {
		return failures, err
	}
	// These are about to be the only copies of the user's work.
	syncs := []func(context.Context) error{packs[hostPack].Sync, r.list.Sync, func(ctx context.Context) error { return r.store.dir.SyncDir(ctx, fsbridge.Root) }}
	errs := make([]error, len(syncs))
	parallel.Each(len(syncs), len(syncs), func(i int) { errs[i] = syncs[i](ctx) })
	return failures, errors.Join(errs...)
}

func (r *Recorder) openPack(ctx context.Context, ending pack) (fsbridge.File, error) {
	file, err := r.store.dir.Open(ctx, fileOf(r.id, ending), fsbridge.Write|fsbridge.Create, 0o600)
	if err != nil {
		return nil, err
	}
	heading := packFormat.Heading()
	if err := file.WriteAt(ctx, heading, 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	r.ends[ending] = max(r.ends[ending], int64(len(heading)))
	return file, nil
}

func save(ctx context.Context, workspace fsbridge.FS, v version, to fsbridge.File) error {
	file, err := workspace.Open(ctx, v.Change.Path, fsbridge.Read, 0)
	if fsbridge.IsAbsent(err) || errors.Is(err, syscall.EISDIR) {
		return ErrChanged
	} else if err != nil {
		return err
	}
	defer file.Close()
	return scan.Store(ctx, to, v.Offset, fsbridge.NewReader(ctx, file, 0), v.Change.Was, ErrChanged)
}

// Retract takes back the record of changes that were kept last, and then not made.
func (r *Recorder) Retract(ctx context.Context, paths []tree.Path) error {
	var pages []page
	for group := range slices.Chunk(paths, record.GroupSize) {
		pages = append(pages, page{Retracted: group})
	}
	if len(pages) == 0 {
		return nil
	}
	return r.list.Append(ctx, pages...)
}

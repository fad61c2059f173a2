package mirror

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/sync/apply"
	"clawbridge/sync/gitdir"
	"clawbridge/sync/history"
	"clawbridge/sync/reconcile"
	"clawbridge/sync/replica"
	"clawbridge/sync/transfer"
	"clawbridge/sync/tree"
)

// plan decides on the dirty paths, and records what needs no work. named are paths that the user
// asked for, which lifts their guard.
func (m *Mirror) plan(named tree.Set) (reconcile.Plan, error) {
	f, guard := m.feed, m.newGuard(named)
	plan := reconcile.Reconcile(m.state(func(c tree.Change) string {
		if c.Want == nil && f.vanished.paths.Has(c.Path) {
			return heldReason
		}
		return guard.stays(c)
	}), m.dirty)
	if err := m.journal.Record(m.ctx, plan.Agreed); err != nil {
		return plan, err
	}
	m.dirty = tree.Set{}
	m.noteSkips(plan)
	return plan, nil
}

func (m *Mirror) state(stays func(tree.Change) string) reconcile.State {
	return reconcile.State{
		Base: m.journal.Base, Local: m.local.Tree, Remote: m.feed.remote, Own: m.feed.own, Stays: stays,
		Branch: func(gitDir tree.Path) tree.Path { return gitdir.Branch(m.ctx, m.local.FS, gitDir) },
		Packed: func(gitDir, branch tree.Path) tree.Hash { return gitdir.Packed(m.ctx, m.local.FS, gitDir, branch) },
	}
}

// pass makes the dirty paths the same on both sides. No order is in flight.
func (m *Mirror) pass() error {
	f := m.feed
	plan, err := m.plan(nil)
	if err != nil {
		return err
	}
	cause := "command"
	if f.call == 0 {
		cause = "background"
	}
	collisions, err := m.bringHome(plan.ToLocal, cause, f.call)
	f.contents, f.stashed = map[tree.Hash][]byte{}, 0
	if err != nil {
		m.dirty = tree.SetOf(plan.Roots...)
		return err
	}
	for _, gitDir := range plan.Displaced {
		m.notice(fmt.Sprintf("the host's checkout moved, so the sandbox's %s is now on the host's branch and commit; "+
			"`pull --commits` fetches the commits that it made", gitDir))
	}
	for _, p := range collisions {
		plan.ToRemote = append(plan.ToRemote, tree.Change{Path: p})
	}
	if len(plan.ToRemote) > 0 || f.paused || f.watching != m.watching.Load() {
		m.push(plan.ToRemote)
		f.unsettled = len(plan.Conflicts)+len(collisions) > 0
	}
	return m.tell()
}

func (m *Mirror) push(changes []tree.Change) {
	tree.FindMoves(changes)
	m.order(replica.Order{}, changes)
}

// bringHome applies the sandbox's changes and enters them in the base. It returns the paths that
// the host's file system has no name for.
func (m *Mirror) bringHome(changes []tree.Change, cause string, call uint64) (collisions []tree.Path, err error) {
	if len(changes) == 0 {
		return nil, nil
	}
	agreed := slices.Clone(changes)
	for i := range changes {
		c := &changes[i]
		if c.Was != nil {
			was, base := *c.Was, m.journal.Base.Get(c.Path)
			was.FromSandbox = tree.SameContent(base, c.Was) && base.FromSandbox
			c.Was = &was
		}
		if c.Want != nil {
			want := *c.Want
			want.FromSandbox = !tree.SameContent(c.Was, c.Want) || c.Was.FromSandbox
			agreed[i].Want, c.Want = &want, private(c.Was, &want)
		}
	}
	tree.FindMoves(changes)
	failures, err := m.change(changes, cause, call, m.fetch(nil))
	var made []tree.Change
	for i, c := range changes {
		switch failure := failures[i]; {
		case failure == nil:
			made = append(made, agreed[i])
			if m.succeeded(c.Path); !tree.Same(c.Want, agreed[i].Want) {
				m.dirty.Add(c.Path)
			}
		case err != nil:
		case errors.Is(failure, apply.ErrCollision) && m.TwoWay:
			collisions = append(collisions, c.Path)
		case errors.Is(failure, apply.ErrContent) && c.From == "":
			m.retries[c.Path] = time.Time{} // the sandbox has changed it again, and will say so
		default:
			m.failed(c.Path, failure, "it could not be written on the host")
		}
	}
	return collisions, errors.Join(err, m.journal.Record(m.ctx, made))
}

// private keeps the sandbox from opening a file of the host's to the host's other users.
func private(was, want *tree.Entry) *tree.Entry {
	const othersWrite = 0o002
	if want.Mode&othersWrite == 0 || was != nil && was.Mode&othersWrite != 0 {
		return want
	}
	closed := *want
	closed.Mode &^= othersWrite
	return &closed
}

// A supply gives the contents that changes need, until it is ended.
type supply func(changes []tree.Change) (contents apply.Contents, end func(), err error)

// change makes changes on the host, each only after what it replaces is in the history. It returns
// why each failed, also with an error that ended them all.
func (m *Mirror) change(changes []tree.Change, cause string, call uint64, supply supply) ([]error, error) {
	failures := make([]error, len(changes))
	abort := func(err error) ([]error, error) {
		for i := range failures {
			failures[i] = err
		}
		return failures, err
	}
	past, err := m.openPast()
	if err != nil {
		return abort(err)
	}
	turn, l := past.recorder(cause, call), m.local
	m.checkRoom(changes, failures)
	going, at := remaining(changes, failures)
	kept, err := turn.Keep(m.ctx, l.FS, l.Workers, going)
	if err != nil {
		return abort(err)
	}
	for i, failure := range kept {
		if failures[at[i]] = failure; errors.Is(failure, history.ErrChanged) {
			failures[at[i]] = apply.ErrStale.Errorf("%w", failure)
		}
	}
	going, at = remaining(changes, failures)
	results := make([]apply.Result, len(going))
	contents, end, err := supply(going)
	if err == nil {
		results, err = l.applier().Apply(m.ctx, going, contents)
		end()
	} else {
		for i := range results {
			results[i].Err = err
		}
	}
	var unmade []tree.Path
	for i, c := range going {
		if failures[at[i]] = results[i].Err; results[i].Err == nil {
			l.Enter(c.Path, results[i].Entry)
		} else {
			unmade = append(unmade, c.Path)
		}
	}
	for i, c := range changes {
		if failures[i] != nil {
			l.Suspect(c.Path)
		}
	}
	l.noteChanges(going)
	return failures, errors.Join(err, turn.Retract(m.ctx, unmade))
}

// remaining returns the changes that have not failed, and their places among all.
func remaining(changes []tree.Change, failures []error) (going []tree.Change, at []int) {
	for i, c := range changes {
		if failures[i] == nil {
			going, at = append(going, c), append(at, i)
		}
	}
	return going, at
}

// diskReserve is the room that files from the sandbox leave on the host's disk.
const diskReserve = 256 << 20

func (m *Mirror) checkRoom(changes []tree.Change, failures []error) {
	space, err := m.local.FS.Space(m.ctx)
	if err != nil || space.Blocks == 0 {
		return // writing tells
	}
	block := int64(space.BlockSize)
	room := int64(space.AvailableBlocks)*block - min(diskReserve, int64(space.Blocks)*block/100)
	for i, c := range changes {
		if !c.Writes() {
			continue
		}
		if c.Want.Size > max(room, 0) {
			failures[i] = fmt.Errorf("its %d bytes would fill the disk", c.Want.Size)
		} else {
			room -= c.Want.Size
		}
	}
}

// fetch supplies contents from the sandbox: those that came with a report, and the rest in one
// round trip. sources names, for a path that has another name there, that name.
func (m *Mirror) fetch(sources map[tree.Path]tree.Path) supply {
	return func(changes []tree.Change) (apply.Contents, func(), error) {
		stash := m.feed.contents
		items, total := transfer.ItemsOf(slices.DeleteFunc(slices.Clone(changes), func(c tree.Change) bool {
			return !c.NeedsContent() || stash[c.Want.Hash] != nil
		}))
		var receiver *transfer.Receiver
		contents := func(c tree.Change) (io.Reader, error) {
			if content := stash[c.Want.Hash]; content != nil {
				return bytes.NewReader(content), nil
			}
			return receiver.Content(c)
		}
		if len(items) == 0 {
			return contents, func() {}, nil
		}
		progress, end := m.tracker("fetching changes")(total)
		progress(0)
		transfer.SignAll(m.ctx, m.local.FS, items)
		for i, item := range items {
			if source, ok := sources[item.Path]; ok {
				items[i].Path = source
			}
		}
		stream, err := replica.Fetch.Open(m.ctx, m.Conn, m.Place.Workspace)
		if err != nil {
			end()
			return nil, nil, err
		}
		_ = transfer.SendList(stream, items) // reading gives the reason
		receiver = transfer.NewReceiver(m.ctx, stream, m.local.FS)
		receiver.Progress = progress
		return contents, func() {
			stream.Close()
			_ = receiver.Finish() // every file has had its say
			end()
		}, nil
	}
}

// restoreRepositories has a .git that the sandbox removed sent again.
func (m *Mirror) restoreRepositories() error {
	var removed []tree.Change
	for p, e := range m.journal.Base.Below(fsbridge.Root) {
		if e.Kind == tree.Dir && p.Base() == ".git" && m.feed.remote.Get(p) == nil {
			removed = append(removed, tree.Change{Path: p})
		}
	}
	return m.journal.Record(m.ctx, removed)
}

package tools

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"clawbridge/fsbridge"
	"clawbridge/internal/fault"
	"clawbridge/runner/process"
)

// stagedAtOnce lets the files of a patch share their waits for the disk.
const stagedAtOnce = 32

// A transaction puts a draft on the disk by steps that can each be taken back.
type transaction struct {
	tree  fsbridge.FS
	umask *fs.FileMode // nil leaves new files to the machine's
	undo  []func() error
	aside []fsbridge.Path // deleted files, under temporary names until all else is done

	mu    sync.Mutex // while staging
	temps []*fsbridge.Temp
}

// commit makes all the changes, or none. What is most likely to fail, the writing of new content for
// existing files, comes before anything shows.
func commit(ctx context.Context, tree fsbridge.FS, umask *fs.FileMode, changes []*change) error {
	t := &transaction{tree: tree}
	if umask != nil && *umask != process.Umask() { // else the kernel chooses, and knows of default ACLs
		t.umask = umask
	}
	err := t.run(ctx, changes)
	t.discardTemps(ctx)
	if err != nil {
		return t.rollBack(err)
	}
	for _, p := range t.aside {
		_ = tree.Unlink(ctx, p) // the change is made; a leftover is known by fsbridge.IsTemp
	}
	return nil
}

func (t *transaction) run(ctx context.Context, changes []*change) error {
	var replaced, deleted, created []*change
	for _, c := range changes {
		if c.deleted {
			deleted = append(deleted, c)
		}
		if c.content != nil && c.info != nil && !c.deleted {
			replaced = append(replaced, c)
		} else if c.content != nil {
			created = append(created, c)
		}
	}
	staged := make([]*fsbridge.Temp, len(replaced))
	var staging errgroup.Group
	staging.SetLimit(stagedAtOnce)
	for i, c := range replaced {
		staging.Go(func() (err error) {
			staged[i], err = t.stage(ctx, c, *c.content)
			return classify(c.shown, err)
		})
	}
	if err := staging.Wait(); err != nil {
		return err
	}
	for _, c := range deleted {
		if err := t.setAside(ctx, c); err != nil {
			return classify(c.shown, err)
		}
	}
	for _, c := range created {
		if err := t.create(ctx, c); err != nil {
			return classify(c.shown, err)
		}
	}
	// Freeing a replaced file's blocks waits for the disk. If it is held open, nobody waits with it.
	for _, c := range replaced[:min(len(replaced), stagedAtOnce)] {
		if old, err := t.tree.Open(ctx, c.real, fsbridge.Read, 0); err == nil {
			defer func() { go old.Close() }()
		}
	}
	for i, c := range replaced {
		if err := t.replace(ctx, c, staged[i]); err != nil {
			return classify(c.shown, err)
		}
	}
	return nil
}

func (t *transaction) discardTemps(ctx context.Context) {
	for _, temp := range t.temps {
		temp.Discard(ctx)
	}
}

func (t *transaction) rollBack(cause error) error {
	var failed error
	for _, undo := range slices.Backward(t.undo) {
		failed = errors.Join(failed, undo())
	}
	if failed != nil {
		return fault.Unavailable.Errorf("%s; some files remain changed, as undoing failed too: %w", cause.Error(), failed)
	}
	return cause
}

// write puts content in a closed temporary file beside p, with the mode and, if it may, the owner of like.
func (t *transaction) write(ctx context.Context, p fsbridge.Path, content string, like *fsbridge.Info) (temp *fsbridge.Temp, sameOwner bool, err error) {
	perm := fs.FileMode(0o666)
	if like != nil || t.umask != nil {
		perm = 0o600
	}
	if temp, err = fsbridge.CreateTemp(ctx, t.tree, p, perm); err != nil {
		return nil, false, err
	}
	t.mu.Lock()
	t.temps = append(t.temps, temp)
	t.mu.Unlock()
	err = temp.WriteAt(ctx, []byte(content), 0)
	if err == nil && like != nil {
		// The owner comes first, since changing it clears setuid.
		sameOwner = temp.SetAttr(ctx, fsbridge.Attr{UID: &like.UID, GID: &like.GID}) == nil
		mode := like.Mode & fsbridge.ChmodBits
		if !sameOwner {
			mode = mode.Perm()
		}
		// This is about to be the only copy of a file, so a power cut must not find it empty.
		err = errors.Join(temp.SetAttr(ctx, fsbridge.Attr{Mode: &mode}), temp.Sync(ctx))
	} else if err == nil && t.umask != nil {
		err = temp.SetAttr(ctx, fsbridge.Attr{Mode: new(0o666 &^ *t.umask)})
	}
	return temp, sameOwner, errors.Join(err, temp.Close())
}

// stage prepares new content for an existing file. It returns nil where a new file could not take
// the old one's place: it would have another owner, or the directory is not ours to write.
func (t *transaction) stage(ctx context.Context, c *change, content string) (*fsbridge.Temp, error) {
	// A rename does not ask whether the file itself may be written.
	if file, err := t.tree.Open(ctx, c.real, fsbridge.Write, 0); err == nil {
		file.Close()
	} else if !errors.Is(err, syscall.ETXTBSY) {
		return nil, err
	}
	temp, sameOwner, err := t.write(ctx, c.real, content, c.info)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || err == nil && !sameOwner {
		return nil, nil
	}
	return temp, err
}

func (t *transaction) replace(ctx context.Context, c *change, staged *fsbridge.Temp) error {
	if err := t.checkUnchanged(ctx, c); err != nil {
		return err
	}
	touched, err := t.install(ctx, c.real, staged, *c.content)
	if touched && c.old != nil {
		t.undo = append(t.undo, func() error {
			staged, err := t.stage(ctx, c, *c.old)
			if err == nil {
				_, err = t.install(ctx, c.real, staged, *c.old)
			}
			t.discardTemps(ctx)
			return classify(c.shown, err)
		})
	}
	return err
}

// install renames staged to p. Without one, or if p is a mount point, it writes in place.
func (t *transaction) install(ctx context.Context, p fsbridge.Path, staged *fsbridge.Temp, content string) (touched bool, err error) {
	if staged != nil {
		if err := staged.Commit(ctx, fsbridge.Replace); !errors.Is(err, syscall.EBUSY) {
			return err == nil, err
		}
	}
	file, err := t.tree.Open(ctx, p, fsbridge.Write, 0)
	if err != nil {
		return false, err
	}
	if err = file.WriteAt(ctx, []byte(content), 0); err == nil {
		err = file.SetAttr(ctx, fsbridge.Attr{Size: new(int64(len(content)))})
	}
	return true, errors.Join(err, file.Close())
}

// checkUnchanged keeps a change from wiping out what another program wrote since the file was read.
func (t *transaction) checkUnchanged(ctx context.Context, c *change) error {
	now, err := t.tree.Stat(ctx, c.real)
	if fsbridge.IsAbsent(err) || err == nil &&
		(now.Inode != c.info.Inode || now.Size != c.info.Size || now.ModTime != c.info.ModTime || now.Mode != c.info.Mode) {
		return errChanged
	}
	return err
}

func (t *transaction) setAside(ctx context.Context, c *change) error {
	if err := t.checkUnchanged(ctx, c); err != nil {
		return err
	}
	aside := fsbridge.TempPath(c.real.Dir())
	if err := t.tree.Rename(ctx, c.real, aside, fsbridge.Replace); err != nil {
		return err
	}
	t.aside = append(t.aside, aside)
	t.undo = append(t.undo, func() error { return t.tree.Rename(ctx, aside, c.real, fsbridge.NoReplace) })
	return nil
}

func (t *transaction) create(ctx context.Context, c *change) error {
	temp, _, err := t.write(ctx, c.real, *c.content, c.like)
	if errors.Is(err, syscall.ENOENT) {
		if err = t.makeDirs(ctx, c.real.Dir()); err == nil {
			temp, _, err = t.write(ctx, c.real, *c.content, c.like)
		}
	}
	if err == nil {
		err = temp.Commit(ctx, fsbridge.NoReplace)
	}
	if err != nil {
		return err
	}
	t.undo = append(t.undo, func() error { return t.tree.Unlink(ctx, c.real) })
	return nil
}

func (t *transaction) makeDirs(ctx context.Context, dir fsbridge.Path) error {
	var missing []fsbridge.Path
	for p := dir; p != fsbridge.Root; p = p.Dir() {
		if _, err := t.tree.Stat(ctx, p); err == nil {
			break
		}
		missing = append(missing, p)
	}
	t.undo = append(t.undo, func() error {
		for _, p := range missing {
			_ = t.tree.Rmdir(ctx, p) // one that somebody has filled meanwhile stays
		}
		return nil
	})
	if t.umask == nil {
		return fsbridge.MkdirAll(ctx, t.tree, dir, 0o777)
	}
	if err := fsbridge.MkdirAll(ctx, t.tree, dir, 0o700); err != nil {
		return err
	}
	for _, p := range missing {
		info, err := t.tree.Stat(ctx, p)
		if err == nil {
			err = t.tree.SetAttr(ctx, p, fsbridge.Attr{Mode: new(info.Mode&fs.ModeSetgid | 0o777&^*t.umask)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

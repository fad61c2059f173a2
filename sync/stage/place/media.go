package place

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"clawbridge/fsbridge"
	"clawbridge/internal/fault"
	"clawbridge/internal/order"
	"clawbridge/internal/wire"
	"clawbridge/sync/scan"
	"clawbridge/sync/transfer"
	"clawbridge/sync/tree"
)

// Inbound is where media goes in a workspace.
const Inbound fsbridge.Path = "media/inbound"

// An Attachment is a file on this machine, and the name that it would like in [Inbound].
type Attachment struct {
	Name   string
	Source Location `cbor:"-"` // the host's paths are none of the sandbox's business
	Entry  *tree.Entry
}

// mediaMethod takes the contents right behind its request.
const mediaMethod = wire.StreamMethod[mediaRequest]("stage.media")

type mediaRequest struct {
	Workspace   string
	Attachments []Attachment
	Ahead       []order.Mark
}

type mediaReply struct {
	Paths []fsbridge.Path
	Back  []order.Mark
	Err   *wire.Error
}

// AddMedia copies attachments into the workspace's [Inbound] in one round trip, and returns their
// paths. It replaces nothing: a name that is taken gets a number. If it fails, the paths are those
// of the files that did arrive.
func AddMedia(ctx context.Context, conn wire.Conn, views []order.View, workspace string, attachments []Attachment, progress func(bytes int64)) ([]fsbridge.Path, error) {
	var reply mediaReply
	err := order.Turn(ctx, views, func(ahead []order.Mark) ([]order.Mark, error) {
		s, err := mediaMethod.Open(ctx, conn, mediaRequest{workspace, attachments, ahead})
		if err != nil {
			return nil, err
		}
		defer s.Close()
		for _, a := range attachments {
			err := send(ctx, s, a.Source.Root, []transfer.Item{{Path: a.Source.Path, Size: a.Entry.Size}}, progress)
			if errors.Is(err, wire.ErrClosed) {
				break // the receiver has given up, and its reply says why
			} else if err != nil {
				return nil, err
			}
		}
		err = s.Expect(&reply)
		return reply.Back, err
	})
	if err = cmp.Or(reply.Err.Err(), err); len(reply.Paths) > len(attachments) || err == nil && len(reply.Paths) < len(attachments) ||
		slices.ContainsFunc(reply.Paths, func(p fsbridge.Path) bool { return p.Dir() != Inbound }) {
		return nil, errors.New("the sandbox's account of where it put the files cannot be true")
	}
	return reply.Paths, err
}

func receiveMedia(ctx context.Context, trees fsbridge.Trees, feeds *order.Feeds, r mediaRequest, s *wire.Stream) error {
	if err := feeds.Reach(ctx, r.Ahead); err != nil {
		return err
	}
	paths, err := storeMedia(ctx, trees, r, s)
	return s.Send(mediaReply{paths, feeds.Flush(ctx, r.Ahead), wire.ErrorOf(err)})
}

func storeMedia(ctx context.Context, trees fsbridge.Trees, r mediaRequest, s *wire.Stream) (paths []fsbridge.Path, err error) {
	dir, err := trees.Open(ctx, r.Workspace)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	taken, err := openInbound(ctx, dir)
	if err != nil {
		return nil, fault.WithFix(fmt.Errorf("no place for media in %s: %w", r.Workspace, err), "%s must be a writable directory, with no symlink on the way", Inbound)
	}
	receiver := transfer.NewReceiver(ctx, s, dir)
	for _, a := range r.Attachments {
		p, err := store(ctx, dir, receiver, a, taken)
		if err != nil {
			return paths, fmt.Errorf("cannot add %s: %w", a.Name, err)
		}
		paths = append(paths, p)
	}
	return paths, receiver.Finish()
}

// openInbound returns the names in use. Only a directory of our own making is hidden from git.
func openInbound(ctx context.Context, dir fsbridge.FS) (taken map[string]bool, err error) {
	entries, err := dir.List(ctx, Inbound)
	if errors.Is(err, fs.ErrNotExist) {
		if err = fsbridge.MkdirAll(ctx, dir, Inbound, dirMode); err == nil {
			err = hideFromGit(ctx, dir, Inbound)
		}
	}
	taken = map[string]bool{}
	for _, entry := range entries {
		taken[entry.Name] = true
	}
	return taken, err
}

var errChanged = errors.New("it changed while it was being copied")

func store(ctx context.Context, dir fsbridge.FS, receiver *transfer.Receiver, a Attachment, taken map[string]bool) (fsbridge.Path, error) {
	temp, err := fsbridge.CreateTemp(ctx, dir, Inbound.Join(fsbridge.Path(a.Name)), 0o644)
	if err != nil {
		return "", err
	}
	defer temp.Discard(ctx)
	if err := receiver.Next(transfer.Item{Path: temp.Path, Size: a.Entry.Size}); err != nil {
		return "", err
	}
	if err := scan.CopyChecked(fsbridge.NewWriter(ctx, temp, 0), receiver, a.Entry, errChanged); err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		name := numbered(a.Name, n)
		if taken[name] {
			continue
		}
		taken[name] = true
		if temp.Target, err = Inbound.Child(name); err == nil {
			err = temp.Commit(ctx, fsbridge.NoReplace)
		}
		if !errors.Is(err, fs.ErrExist) {
			return temp.Target, err
		}
	}
}

// numbered gives name, then STEM-2.EXT and so on, cutting STEM short where the whole would be too long.
func numbered(name string, n int) string {
	ext := path.Ext(name)
	if len(ext) > 16 {
		ext = ""
	}
	stem := strings.TrimSuffix(name, ext)
	if n > 1 {
		ext = fmt.Sprintf("-%d%s", n, ext)
	}
	return strings.ToValidUTF8(stem[:min(len(stem), fsbridge.MaxNameBytes-len(ext))], "") + ext
}

// Package place puts skills and media into a directory that a sandbox can write.
//
// It has both ends of two calls, [Install] and [AddMedia]. Their receiving end runs in the guest or,
// for a directory on the host, in the daemon behind a [wire.Pipe]. So there is one way in for every
// backend and workspace mode, and it never follows a link that the sandbox left. The contents travel
// and are written as the mirror's are.
package place

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/localfs"
	"clawbridge/internal/order"
	"clawbridge/internal/wire"
	"clawbridge/sync/transfer"
)

// A Location is a path below a directory. Only Root may be reached through symlinks.
type Location struct {
	Root string
	Path fsbridge.Path
}

// Join returns rest, taken as relative to l.
func (l Location) Join(rest fsbridge.Path) Location { return Location{l.Root, l.Path.Join(rest)} }

func (l Location) String() string { return path.Join(l.Root, string(l.Path)) }

// Serve receives skills and media into the directories of trees.
func Serve(router *wire.Router, trees fsbridge.Trees, feeds *order.Feeds) {
	installMethod.Handle(router, (&installer{trees: trees}).serve)
	mediaMethod.Handle(router, func(ctx context.Context, r mediaRequest, s *wire.Stream) error {
		return receiveMedia(ctx, trees, feeds, r, s)
	})
	awaitMethod.Handle(router, func(ctx context.Context, ahead []order.Mark) ([]order.Mark, error) {
		if err := feeds.Reach(ctx, ahead); err != nil {
			return nil, err
		}
		return feeds.Flush(ctx, ahead), nil
	})
}

const awaitMethod = wire.Method[[]order.Mark, []order.Mark]("stage.await")

// Await returns once the workspace is as a call would find it.
func Await(ctx context.Context, conn wire.Conn, views []order.View) error {
	return order.Turn(ctx, views, func(ahead []order.Mark) ([]order.Mark, error) { return awaitMethod.Call(ctx, conn, ahead) })
}

// send streams the contents of items, whose paths are relative to root on this machine.
func send(ctx context.Context, s *wire.Stream, root string, items []transfer.Item, progress func(int64)) error {
	source, err := localfs.Open(root)
	if err != nil {
		return err
	}
	defer source.Close()
	return transfer.Sender{FS: source, Progress: progress}.Send(ctx, s, items)
}

// hideFromGit keeps dir out of `git status` and `git add`, unless it has rules already.
func hideFromGit(ctx context.Context, dir fsbridge.FS, p fsbridge.Path) error {
	options := fsbridge.ReplaceOptions{Perm: 0o644, How: fsbridge.NoReplace}
	err := fsbridge.ReplaceFile(ctx, dir, p.Join(gitignore), strings.NewReader("*\n"), options)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

const gitignore fsbridge.Path = ".gitignore"

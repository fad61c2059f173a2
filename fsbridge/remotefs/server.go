package remotefs

import (
	"context"
	"slices"

	"clawbridge/fsbridge"
	"clawbridge/internal/wire"
)

// Serve answers the calls of [Open]'s trees from the directories of trees.
func Serve(router *wire.Router, trees fsbridge.Trees) {
	s := &server{router: router, trees: trees}
	s.servePaths()
	s.serveFiles()
}

type server struct {
	router *wire.Router
	trees  fsbridge.Trees
	files  openFiles
}

func (s *server) servePaths() {
	handleChange(s, mkdirMethod, fsbridge.FS.Mkdir)
	handleChange(s, setAttrMethod, fsbridge.FS.SetAttr)
	handleChange(s, unlinkMethod, withoutArgs(fsbridge.FS.Unlink))
	handleChange(s, rmdirMethod, withoutArgs(fsbridge.FS.Rmdir))
	handleChange(s, syncDirMethod, withoutArgs(fsbridge.FS.SyncDir))
	handleChange(s, symlinkMethod, func(tree fsbridge.FS, ctx context.Context, p fsbridge.Path, target string) error {
		return tree.Symlink(ctx, target, p)
	})
	handleChange(s, linkMethod, func(tree fsbridge.FS, ctx context.Context, p, existing fsbridge.Path) error {
		return tree.Link(ctx, existing, p)
	})
	handleChange(s, renameMethod, func(tree fsbridge.FS, ctx context.Context, p fsbridge.Path, args renameArgs) error {
		return tree.Rename(ctx, p, args.To, args.How)
	})
	statMethod.Handle(s.router, func(ctx context.Context, r request[wire.None]) (fsbridge.Info, error) {
		return fsbridge.InTree(ctx, s.trees, r.Dir, func(tree fsbridge.FS) (fsbridge.Info, error) { return tree.Stat(ctx, r.Path) })
	})
	spaceMethod.Handle(s.router, func(ctx context.Context, r request[wire.None]) (fsbridge.Space, error) {
		return fsbridge.InTree(ctx, s.trees, r.Dir, func(tree fsbridge.FS) (fsbridge.Space, error) { return tree.Space(ctx) })
	})
	listMethod.Handle(s.router, s.list)
}

func (s *server) list(ctx context.Context, r request[wire.None], stream *wire.Stream) error {
	entries, err := fsbridge.InTree(ctx, s.trees, r.Dir, func(tree fsbridge.FS) ([]fsbridge.Entry, error) { return tree.List(ctx, r.Path) })
	if err != nil {
		return err
	}
	for page := range slices.Chunk(entries, pageEntries) {
		if err := stream.Send(page); err != nil {
			return err
		}
	}
	return nil
}

// An operation has the shape of a method expression of [fsbridge.FS].
type operation[Args any] func(fsbridge.FS, context.Context, fsbridge.Path, Args) error

func withoutArgs(op func(fsbridge.FS, context.Context, fsbridge.Path) error) operation[wire.None] {
	return func(tree fsbridge.FS, ctx context.Context, p fsbridge.Path, _ wire.None) error {
		return op(tree, ctx, p)
	}
}

func handleChange[Args any](s *server, method wire.Method[request[Args], wire.None], op operation[Args]) {
	method.Handle(s.router, func(ctx context.Context, r request[Args]) (wire.None, error) {
		return fsbridge.InTree(ctx, s.trees, r.Dir, func(tree fsbridge.FS) (wire.None, error) { return none, op(tree, ctx, r.Path, r.Args) })
	})
}

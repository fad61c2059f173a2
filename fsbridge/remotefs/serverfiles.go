package remotefs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"syscall"

	"clawbridge/fsbridge"
	"clawbridge/internal/wire"
)

type openFiles struct{ sync.Map } // by handle

func (o *openFiles) find(h handle) (fsbridge.File, error) {
	file, ok := o.Load(h)
	if !ok {
		return nil, fmt.Errorf("the file was closed with its connection: %w", syscall.ESTALE)
	}
	return file.(fsbridge.File), nil
}

func (s *server) serveFiles() {
	openMethod.Handle(s.router, s.hold)
	handleFile(s, fileStatMethod, func(ctx context.Context, file fsbridge.File, _ wire.None) (fsbridge.Info, error) {
		return file.Stat(ctx)
	})
	handleFile(s, fileSetAttrMethod, func(ctx context.Context, file fsbridge.File, attr fsbridge.Attr) (wire.None, error) {
		return none, file.SetAttr(ctx, attr)
	})
	handleFile(s, fileSyncMethod, func(ctx context.Context, file fsbridge.File, _ wire.None) (wire.None, error) {
		return none, file.Sync(ctx)
	})
	handleChunks(s, readMethod, func(ctx context.Context, file fsbridge.File, chunk []byte, offset int64, stream *wire.Stream) error {
		n, err := file.ReadAt(ctx, chunk, offset)
		if _, err := stream.Write(chunk[:n]); err != nil {
			return err
		}
		return err
	})
	handleChunks(s, writeMethod, func(ctx context.Context, file fsbridge.File, chunk []byte, offset int64, stream *wire.Stream) error {
		if _, err := io.ReadFull(stream, chunk); err != nil {
			return fmt.Errorf("the data to write broke off: %s", err.Error())
		}
		return file.WriteAt(ctx, chunk, offset)
	})
}

// hold keeps a file open for as long as its stream.
func (s *server) hold(ctx context.Context, r request[openArgs], stream *wire.Stream) error {
	_, err := fsbridge.InTree(ctx, s.trees, r.Dir, func(tree fsbridge.FS) (wire.None, error) {
		file, err := tree.Open(ctx, r.Path, r.Args.Flags, r.Args.Perm)
		if err != nil {
			return none, err
		}
		h := handle(rand.Uint64())
		s.files.Store(h, file)
		defer s.files.Delete(h)
		if err = stream.Send(h); err == nil {
			err = awaitEnd(stream)
		}
		return none, errors.Join(err, file.Close())
	})
	return err
}

func handleFile[Args, Result any](s *server, method wire.Method[fileRequest[Args], Result], act func(context.Context, fsbridge.File, Args) (Result, error)) {
	method.Handle(s.router, func(ctx context.Context, r fileRequest[Args]) (result Result, err error) {
		file, err := s.files.find(r.File)
		if err != nil {
			return result, err
		}
		return act(ctx, file, r.Args)
	})
}

var chunks = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// A mover moves one chunk between a file and a stream. It ends the transfer early with io.EOF.
type mover func(ctx context.Context, file fsbridge.File, chunk []byte, offset int64, stream *wire.Stream) error

func handleChunks(s *server, method wire.StreamMethod[fileRequest[span]], move mover) {
	method.Handle(s.router, func(ctx context.Context, r fileRequest[span], stream *wire.Stream) error {
		file, err := s.files.find(r.File)
		buf := chunks.Get().(*[chunkBytes]byte)
		defer chunks.Put(buf)
		for done := int64(0); err == nil && done < r.Args.Size; done += chunkBytes {
			err = move(ctx, file, buf[:min(chunkBytes, r.Args.Size-done)], r.Args.Offset+done, stream)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
}

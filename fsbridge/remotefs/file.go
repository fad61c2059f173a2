package remotefs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync/atomic"

	"clawbridge/fsbridge"
	"clawbridge/internal/wire"
)

type file struct {
	conn     wire.Conn
	path     fsbridge.Path
	handle   handle
	holder   *wire.Stream
	release  context.CancelFunc
	writable bool
	closed   atomic.Bool
}

func (t tree) Open(ctx context.Context, p fsbridge.Path, flags fsbridge.OpenFlags, perm fs.FileMode) (fsbridge.File, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// ctx can end the opening, but not the open file.
	life, release := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, release)
	f := &file{conn: t.conn, path: p, release: release, writable: flags&fsbridge.Write != 0}
	var err error
	if f.holder, err = openMethod.Open(life, t.conn, requestFor(t, p, openArgs{flags, perm})); err == nil {
		err = f.holder.Expect(&f.handle)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		release()
		return nil, err
	}
	return f, nil
}

// Close waits for the guest only if there can be something to wait for: a late write error, or the
// close that tells watchers of a write.
func (f *file) Close() error {
	if f.closed.Swap(true) {
		return fs.ErrClosed
	}
	defer f.release()
	if !f.writable {
		return f.holder.Close()
	}
	if err := f.holder.CloseWrite(); err != nil {
		return err
	}
	return awaitEnd(f.holder)
}

// awaitEnd returns what the stream's handler did.
func awaitEnd(s *wire.Stream) error {
	if err := s.Recv(new(wire.None)); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func callFile[Args, Result any](ctx context.Context, f *file, method wire.Method[fileRequest[Args], Result], args Args) (result Result, err error) {
	if f.closed.Load() {
		return result, fs.ErrClosed
	}
	return method.Call(ctx, f.conn, fileRequest[Args]{File: f.handle, Args: args})
}

func (f *file) transfer(ctx context.Context, method wire.StreamMethod[fileRequest[span]], offset int64, size int) (*wire.Stream, error) {
	if f.closed.Load() {
		return nil, fs.ErrClosed
	}
	return method.Open(ctx, f.conn, fileRequest[span]{File: f.handle, Args: span{offset, int64(size)}})
}

func (f *file) ReadAt(ctx context.Context, buf []byte, offset int64) (int, error) {
	s, err := f.transfer(ctx, readMethod, offset, len(buf))
	if err != nil {
		return 0, err
	}
	defer s.Close()
	n, err := io.ReadFull(s, buf)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(ctx context.Context, data []byte, offset int64) error {
	s, err := f.transfer(ctx, writeMethod, offset, len(data))
	if err != nil {
		return err
	}
	defer s.Close()
	if _, err := s.Write(data); err != nil {
		return err
	}
	return awaitEnd(s)
}

func (f *file) Stat(ctx context.Context) (fsbridge.Info, error) {
	info, err := callFile(ctx, f, fileStatMethod, none)
	return checked(f.path, info, err)
}

func (f *file) SetAttr(ctx context.Context, attr fsbridge.Attr) error {
	_, err := callFile(ctx, f, fileSetAttrMethod, attr)
	return err
}

func (f *file) Sync(ctx context.Context) error {
	_, err := callFile(ctx, f, fileSyncMethod, none)
	return err
}

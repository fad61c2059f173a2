package remotefs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/fstest"
	"clawbridge/fsbridge/localfs"
	"clawbridge/internal/wire"
)

func connect(t *testing.T, router *wire.Router) *wire.Mux {
	conn := wire.Pipe(router)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func honestGuest() *wire.Router {
	router := new(wire.Router)
	Serve(router, localfs.Trees{})
	return router
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestConformance(t *testing.T) {
	fstest.Run(t, fstest.Subject{Open: func(t *testing.T) (fsbridge.FS, string) {
		dir := t.TempDir()
		return Open(connect(t, honestGuest()), dir), dir
	}})
}

type countingConn struct {
	wire.Conn
	calls atomic.Int32
}

func (c *countingConn) Open(ctx context.Context, method string) (*wire.Stream, error) {
	c.calls.Add(1)
	return c.Conn.Open(ctx, method)
}

func TestEachOperationIsOneCallWhateverItsSize(t *testing.T) {
	ctx, conn := t.Context(), &countingConn{Conn: connect(t, honestGuest())}
	tree := Open(conn, t.TempDir())
	file, err := tree.Open(ctx, "f", fsbridge.Read|fsbridge.Write|fsbridge.Create, 0o644)
	check(t, err)
	data := make([]byte, 3*chunkBytes)
	check(t, file.WriteAt(ctx, data, 0))
	_, err = file.ReadAt(ctx, data, 0)
	check(t, errors.Join(err, file.Close(), tree.Rename(ctx, "f", "g", fsbridge.NoReplace), tree.Close()))
	if calls := conn.calls.Load(); calls != 4 {
		t.Errorf("%d calls for open, write, read and rename", calls)
	}
}

func TestFilesDieWithTheirConnection(t *testing.T) {
	ctx := t.Context()
	guest := &server{router: new(wire.Router), trees: localfs.Trees{}}
	guest.serveFiles()
	conn := connect(t, guest.router)
	opened, err := Open(conn, t.TempDir()).Open(ctx, "f", fsbridge.Write|fsbridge.Create, 0o644)
	check(t, err)
	f := opened.(*file)
	held, err := guest.files.find(f.handle)
	check(t, err)
	conn.Close()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		_, closed := held.Stat(ctx)
		if _, gone := guest.files.find(f.handle); errors.Is(closed, os.ErrClosed) && gone != nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("the guest still holds the file")
		}
	}
	f.conn = connect(t, guest.router)
	if err := f.WriteAt(ctx, []byte("x"), 0); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("writing in the next session: %v", err)
	}
	if f.Close() == nil {
		t.Error("Close hid the loss")
	}
}

func TestOpeningCanBeInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	router := new(wire.Router)
	openMethod.Handle(router, func(serving context.Context, _ request[openArgs], _ *wire.Stream) error {
		cancel()
		<-serving.Done()
		return nil
	})
	if _, err := Open(connect(t, router), "/w").Open(ctx, "f", fsbridge.Read, 0); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestALyingGuestIsRefused(t *testing.T) {
	type page = []fsbridge.Entry
	link := func(target string) fsbridge.Info { return fsbridge.Info{Mode: fs.ModeSymlink, Target: target} }
	lies := map[string][]page{
		"parent":       {{{Name: ".."}}},
		"slash":        {{{Name: "a/b"}}},
		"no name":      {{{}}},
		"long name":    {{{Name: strings.Repeat("n", 256)}}},
		"twice":        {{{Name: "a"}}, {{Name: "a", Info: link("/etc")}}},
		"out of order": {{{Name: "b"}, {Name: "a"}}},
		"empty page":   {{}},
	}
	infos := map[string]fsbridge.Info{
		"negative size":    {Size: -1},
		"two types":        {Mode: fs.ModeDir | fs.ModeSymlink},
		"target of a file": {Target: "x"},
		"long target":      link(strings.Repeat("t", fsbridge.MaxPathBytes+1)),
		"NUL in target":    link("a\x00b"),
	}
	for name, info := range infos {
		lies[name] = []page{{{Name: "a", Info: info}}}
	}
	router := new(wire.Router)
	statMethod.Handle(router, func(_ context.Context, r request[wire.None]) (fsbridge.Info, error) {
		return infos[string(r.Path)], nil
	})
	listMethod.Handle(router, func(_ context.Context, r request[wire.None], s *wire.Stream) (err error) {
		for _, page := range lies[string(r.Path)] {
			err = errors.Join(err, s.Send(page))
		}
		for i, info := 0, link(strings.Repeat("t", fsbridge.MaxPathBytes)); r.Path == "endless" && err == nil; i++ {
			err = s.Send(page{{Name: fmt.Sprintf("%09d", i), Info: info}})
		}
		return err
	})
	tree := tree{connect(t, router), "/w", 8 << 20}
	for name := range lies {
		if _, err := tree.List(t.Context(), fsbridge.Path(name)); !errors.Is(err, syscall.EIO) {
			t.Errorf("List with %s: %v", name, err)
		}
	}
	for name := range infos {
		if _, err := tree.Stat(t.Context(), fsbridge.Path(name)); !errors.Is(err, syscall.EIO) {
			t.Errorf("Stat with %s: %v", name, err)
		}
	}
	if _, err := tree.List(t.Context(), "endless"); !errors.Is(err, syscall.EOVERFLOW) {
		t.Errorf("an endless listing: %v", err)
	}
}

// Package history keeps what the mirror overwrote or deleted on the host, so that it can be put back.
//
// Each turn is three files named by its number: a list of changes, the host's versions back to
// back, and the sandbox's. They are written before the changes are made. The first two stay for
// [MaxAge] whatever their size; the third also gives way to [MaxSandboxBytes].
package history

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/internal/fault"
	"clawbridge/sync/internal/record"
	"clawbridge/sync/tree"
)

// How long a turn is kept, and how much of the sandbox's own versions in all.
const (
	MaxAge          = 7 * 24 * time.Hour
	MaxSandboxBytes = 1 << 30
)

const (
	listFormat record.Format[page]     = "history 1"
	packFormat record.Format[struct{}] = "versions 1"
)

// A pack is one of a turn's two files of versions, named by its ending.
type pack string

const (
	hostPack    pack = ".host"
	sandboxPack pack = ".sandbox"
)

func fileOf(id int, ending pack) tree.Path { return tree.Path(strconv.Itoa(id) + string(ending)) }

// A page is one record of a turn's list.
type page struct {
	Time      int64       `cbor:",omitempty"`
	Cause     string      `cbor:",omitempty"`
	Versions  []version   `cbor:",omitempty"`
	Retracted []tree.Path `cbor:",omitempty"`
}

// A version is a change, and where the content that it dropped is kept.
type version struct {
	_      struct{} `cbor:",toarray"`
	Change tree.Change
	Pack   pack
	Offset int64
}

// A Turn is what one call, pull or undo changed on the host.
type Turn struct {
	ID    int
	Time  time.Time
	Cause string
	// Changes lead from the state before the turn to the one after it. They are sorted.
	Changes []tree.Change

	kept map[tree.Hash]version
	grew map[tree.Hash]tree.Hash // what appending made of a content
}

// A Store is the history of one workspace. It is for one goroutine at a time, but several may
// share a directory.
type Store struct {
	dir    fsbridge.FS
	next   int
	pruned time.Time
	grown  int64 // bytes of the sandbox's versions since then
}

// New returns the Store in dir.
func New(dir fsbridge.FS) *Store { return &Store{dir: dir} }

// IDs lists the turns, newest first.
func (s *Store) IDs(ctx context.Context) ([]int, error) {
	entries, err := s.dir.List(ctx, fsbridge.Root)
	var ids []int
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name); err == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	slices.Reverse(ids)
	return ids, err
}

// Load reads one turn. It has no Changes if none of them could be made.
func (s *Store) Load(ctx context.Context, id int) (*Turn, error) {
	pages, err := listFormat.ReadAll(ctx, s.dir, fileOf(id, ""))
	if fsbridge.IsAbsent(err) {
		return nil, fault.WithFix(fmt.Errorf("the history has no entry %d", id), "`history` lists the entries of the last seven days")
	} else if err != nil {
		return nil, err
	}
	turn := &Turn{ID: id, kept: map[tree.Hash]version{}, grew: map[tree.Hash]tree.Hash{}}
	byPath := map[tree.Path][]version{}
	for _, p := range pages {
		if p.Time != 0 {
			turn.Time, turn.Cause = time.Unix(0, p.Time), p.Cause
		}
		for _, v := range p.Versions {
			byPath[v.Change.Path] = append(byPath[v.Change.Path], v)
		}
		for _, path := range p.Retracted {
			byPath[path] = byPath[path][:max(len(byPath[path])-1, 0)]
		}
	}
	for _, p := range slices.Sorted(maps.Keys(byPath)) {
		if versions := byPath[p]; len(versions) > 0 {
			turn.add(versions)
		}
	}
	return turn, nil
}

func (t *Turn) add(versions []version) {
	if first, last := versions[0].Change, versions[len(versions)-1].Change; !tree.Same(first.Was, last.Want) {
		t.Changes = append(t.Changes, tree.Change{Path: first.Path, Was: first.Was, Want: last.Want})
	}
	for _, v := range versions {
		if v.Pack != "" && t.kept[v.Change.Was.Hash].Pack != hostPack { // that one lasts longer
			t.kept[v.Change.Was.Hash] = v
		}
		if v.Change.Appends() {
			t.grew[v.Change.Was.Hash] = v.Change.Want.Hash
		}
	}
}

// Growth returns a content, and then each that the turn made of it by appending.
func (t *Turn) Growth(content tree.Hash) (stages []tree.Hash) {
	for more := true; more && len(stages) <= len(t.grew); content, more = t.grew[content] {
		stages = append(stages, content)
	}
	return stages
}

// A Reader gives the contents that a turn dropped.
type Reader struct {
	ctx   context.Context
	turn  *Turn
	packs map[pack]fsbridge.File
}

// Read opens what is left of turn's versions.
func (s *Store) Read(ctx context.Context, turn *Turn) *Reader {
	r := &Reader{ctx, turn, map[pack]fsbridge.File{}}
	for _, ending := range []pack{hostPack, sandboxPack} {
		if file, err := s.dir.Open(ctx, fileOf(turn.ID, ending), fsbridge.Read, 0); err == nil {
			r.packs[ending] = file
		}
	}
	return r
}

// Has reports whether the content of a file that the turn dropped is still kept.
func (r *Reader) Has(file *tree.Entry) bool { return r.find(file).Pack != "" }

// find returns a kept version that starts with file's content, or the zero one.
func (r *Reader) find(file *tree.Entry) version {
	for _, content := range r.turn.Growth(file.Hash) {
		if v := r.turn.kept[content]; r.packs[v.Pack] != nil {
			return v
		}
	}
	return version{}
}

// Content returns the content that c wants, which it Has.
func (r *Reader) Content(c tree.Change) (io.Reader, error) {
	v := r.find(c.Want)
	return io.LimitReader(fsbridge.NewReader(r.ctx, r.packs[v.Pack], v.Offset), c.Want.Size), nil
}

// Close ends the reading.
func (r *Reader) Close() (err error) {
	for _, file := range r.packs {
		err = errors.Join(err, file.Close())
	}
	return err
}

// Prune removes what is over the limits at the time now.
func (s *Store) Prune(ctx context.Context, now time.Time) error {
	entries, err := s.dir.List(ctx, fsbridge.Root)
	if err != nil {
		return err
	}
	files := map[tree.Path]fsbridge.Info{}
	for _, entry := range entries {
		files[tree.Path(entry.Name)] = entry.Info
	}
	ids, err := s.IDs(ctx)
	var sandboxBytes int64
	for _, id := range ids {
		s.next = max(s.next, id+1)
		var doomed []pack
		if sandboxBytes += files[fileOf(id, sandboxPack)].Size; sandboxBytes > MaxSandboxBytes {
			doomed = []pack{sandboxPack}
		}
		if list, ok := files[fileOf(id, "")]; ok && now.Sub(time.Unix(0, list.ModTime)) > MaxAge {
			doomed = []pack{sandboxPack, hostPack, ""}
		}
		for _, ending := range doomed {
			if _, ok := files[fileOf(id, ending)]; ok {
				err = errors.Join(err, fsbridge.RemoveAll(ctx, s.dir, fileOf(id, ending)))
			}
		}
	}
	s.next, s.pruned, s.grown = max(s.next, 1), now, 0
	return err
}

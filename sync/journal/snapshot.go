package journal

import (
	"context"

	"clawbridge/fsbridge"
	"clawbridge/sync/internal/record"
	"clawbridge/sync/tree"
)

// A row is one path's entry, with the parts of it that do not travel.
type row struct {
	_           struct{} `cbor:",toarray"`
	Path        tree.Path
	Entry       *tree.Entry
	Stamp       *tree.Stamp
	FromSandbox bool
}

func rowOf(p tree.Path, e *tree.Entry) row {
	return row{Path: p, Entry: e, FromSandbox: e != nil && e.FromSandbox}
}

func rowsOf(t *tree.Tree) []row {
	rows := make([]row, 0, t.Len())
	for p, e := range t.Below(fsbridge.Root) {
		rows = append(rows, rowOf(p, e))
	}
	return rows
}

func enter(t *tree.Tree, rows []row) {
	for _, r := range rows {
		if r.Entry != nil {
			r.Entry.FromSandbox = r.FromSandbox
			if r.Stamp != nil {
				r.Entry.Stamp = *r.Stamp
			}
		}
		if r.Path != fsbridge.Root {
			t.Set(r.Path, r.Entry)
		}
	}
}

const indexFormat record.Format[[]row] = "index 1"

// SaveIndex stores a scanned tree with its stamps. It is only a cache, so it is not synced.
func SaveIndex(ctx context.Context, dir fsbridge.FS, p tree.Path, t *tree.Tree) error {
	rows := rowsOf(t)
	for i := range rows {
		rows[i].Stamp = &rows[i].Entry.Stamp
	}
	return indexFormat.Write(ctx, dir, p, fsbridge.ReplaceOptions{}, record.Groups(rows)...)
}

// LoadIndex returns what SaveIndex stored, or an empty tree.
func LoadIndex(ctx context.Context, dir fsbridge.FS, p tree.Path) (*tree.Tree, error) {
	groups, _, err := indexFormat.Read(ctx, dir, p)
	if err != nil && !fsbridge.IsAbsent(err) {
		return nil, err
	}
	t := &tree.Tree{}
	for _, rows := range groups {
		enter(t, rows)
	}
	return t, nil
}

package apply

import (
	"bytes"
	"context"
	"io"

	"clawbridge/fsbridge"
	"clawbridge/sync/scan"
	"clawbridge/sync/tree"
)

// maxInPlace is the longest tail that is held in memory, to be added with a single write.
const maxInPlace = 8 << 20

// extend adds tail to the job's file: in place if it can, and else by way of a copy.
func (b *batch) extend(j *job, tail io.Reader) error {
	if now, err := b.describe(j.Path); err != nil || !tree.SameContent(now, j.Was) {
		return errStale
	}
	file, err := b.FS.Open(b.ctx, j.Path, fsbridge.Read|fsbridge.Write|fsbridge.Append, 0)
	inPlace := err == nil && j.Missing() <= maxInPlace && j.Was.Mode == j.Want.Mode
	if err != nil {
		if file, err = b.FS.Open(b.ctx, j.Path, fsbridge.Read, 0); err != nil {
			return err
		}
	}
	defer file.Close()
	before, err := file.Stat(b.ctx)
	if err != nil {
		return err
	}
	head := io.LimitReader(fsbridge.NewReader(b.ctx, file, 0), j.Was.Size)
	// Other names may lie outside the workspace, and a setuid bit must not cover the sandbox's bytes.
	// A tree without inodes, as over SFTP, cannot tell whether a file has other names.
	if !inPlace || before.Links != 1 || before.Inode == 0 || before.Mode != j.Want.Mode {
		return b.writeFile(j, io.MultiReader(head, tail))
	}
	var added bytes.Buffer
	if err := scan.CopyChecked(io.Discard, io.MultiReader(head, io.TeeReader(tail, &added)), j.Want, errContent); err != nil {
		return err
	}
	return b.addInPlace(j, file, before, added.Bytes())
}

// addInPlace never takes anything out of the file but its own failed write. If somebody else writes
// to it meanwhile, the change is stale, and the next pass finds a conflict.
func (b *batch) addInPlace(j *job, file fsbridge.File, before fsbridge.Info, tail []byte) error {
	ctx := context.WithoutCancel(b.ctx)
	holds := func(size int64) (fsbridge.Info, bool) {
		info, err := b.FS.Stat(ctx, j.Path)
		return info, err == nil && info.Inode == before.Inode && info.Size == size
	}
	if info, ok := holds(j.Was.Size); !ok || info.ChangeTime != before.ChangeTime {
		return errStale
	}
	if err := file.WriteAt(ctx, tail, 0); err != nil {
		if rest, _ := io.ReadAll(io.LimitReader(fsbridge.NewReader(ctx, file, j.Was.Size), maxInPlace+1)); bytes.HasPrefix(tail, rest) {
			_ = file.SetAttr(ctx, fsbridge.Attr{Size: &j.Was.Size}) // a part that stays counts as an edit
		}
		return err
	}
	_ = file.SetAttr(ctx, fsbridge.Attr{ModTime: &j.Want.ModTime}) // only its owner can
	info, ok := holds(j.Want.Size)
	if !ok {
		return errStale
	}
	j.Entry = scan.Written(j.Want, info)
	return nil
}

package place

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"clawbridge/fsbridge"
	"clawbridge/internal/wire"
	"clawbridge/sync/transfer"
	"clawbridge/sync/tree"
)

// A Skill is a directory on this machine, and the name that it gets in the target.
type Skill struct {
	Name   fsbridge.Path
	Source Location
	// Contents is nil for a skill that could not be read. An installed copy of it then stays.
	Contents *Contents
}

// Contents are the entries below a skill's directory, as they are to be installed.
type Contents struct {
	entries []tree.Change
	digest  tree.Hash
}

// NewContents takes what a scan found, each directory before its entries, and makes the files read-only.
func NewContents(found []tree.Change) *Contents {
	c, hasher := &Contents{}, tree.NewHasher()
	for _, change := range found {
		want := *change.Want
		switch {
		case want.Kind == tree.Dir:
			want.Mode = dirMode
		case want.Kind == tree.File && want.Mode&0o100 != 0:
			want.Mode = 0o555
		case want.Kind == tree.File:
			want.Mode = 0o444
		}
		c.entries = append(c.entries, tree.Change{Path: change.Path, Want: &want})
		fmt.Fprintf(hasher, "%q %d %o %x %q\n", change.Path, want.Kind, want.Mode, want.Hash, want.Target)
	}
	c.digest = hasher.Finish()
	return c
}

// Directories stay writable, or `rm -r` of the workspace would fail.
const dirMode fs.FileMode = 0o755

// A Target is the directory that holds the installed skills. It is made only for a first skill.
type Target struct {
	Location
	HideFromGit bool
}

// installMethod goes: the request, and each skill's entries; back, the indexes of the entries whose
// contents each skill needs; those contents; back, an empty message. The stream then stays open as
// the lease.
const installMethod = wire.StreamMethod[installRequest]("stage.skills")

type installRequest struct {
	Target Target
	Skills []skillVersion
	Keep   []fsbridge.Path
}

type skillVersion struct {
	Name   fsbridge.Path
	Digest tree.Hash
}

// A Lease is the receiver's word that the target holds what was installed. It lapses when the
// installed files are disturbed or the session ends, so checking it costs no round trip.
type Lease struct {
	target Target
	skills []Skill
	life   context.Context
	end    context.CancelFunc
}

// Covers reports whether installing these skills would change nothing. A nil Lease covers nothing.
func (l *Lease) Covers(target Target, skills []Skill) bool {
	return l != nil && l.life.Err() == nil && l.target == target && slices.EqualFunc(l.skills, skills, Skill.installsAs)
}

func (s Skill) installsAs(other Skill) bool {
	if s.Contents == nil || other.Contents == nil {
		return s == other
	}
	return s.Name == other.Name && s.Contents.digest == other.Contents.digest
}

// Release frees what the receiver holds for l, which may be nil.
func (l *Lease) Release() {
	if l != nil {
		l.end()
	}
}

// Install makes target hold these skills and none that an earlier Install put there. Each skill
// changes atomically. It takes one round trip if no content is needed, and otherwise two.
func Install(ctx context.Context, conn wire.Conn, target Target, skills []Skill) (*Lease, error) {
	lease := &Lease{target: target, skills: skills}
	lease.life, lease.end = context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, lease.end)()

	request := installRequest{Target: target}
	var readable []Skill
	for _, skill := range skills {
		if skill.Contents == nil {
			request.Keep = append(request.Keep, skill.Name)
		} else {
			request.Skills, readable = append(request.Skills, skillVersion{skill.Name, skill.Contents.digest}), append(readable, skill)
		}
	}
	s, err := installMethod.Open(lease.life, conn, request)
	if err == nil {
		err = supply(ctx, s, readable)
	}
	if err != nil {
		lease.end()
		return nil, err
	}
	go func() {
		_ = s.Recv(new(wire.None)) // whatever comes, or goes wrong, ends the lease
		lease.end()
	}()
	return lease, nil
}

var errNotOffered = errors.New("the sandbox asked for a file that is not among the skills")

func supply(ctx context.Context, s *wire.Stream, skills []Skill) error {
	for _, skill := range skills {
		if err := transfer.SendList(s, skill.Contents.entries); err != nil {
			return err
		}
	}
	var needs [][]int
	if err := s.Expect(&needs); err != nil {
		return err
	}
	if len(needs) != len(skills) {
		return errNotOffered
	}
	for i, skill := range skills {
		var items []transfer.Item
		entries, previous := skill.Contents.entries, -1
		for _, index := range needs[i] {
			if index <= previous || index >= len(entries) || !entries[index].NeedsContent() {
				return errNotOffered
			}
			previous = index
			items = append(items, transfer.Item{Path: skill.Source.Path.Join(entries[index].Path), Size: entries[index].Want.Size})
		}
		if len(items) > 0 {
			if err := send(ctx, s, skill.Source.Root, items, nil); err != nil {
				return err
			}
		}
	}
	return s.Expect(new(wire.None))
}

// Package guard decides how a mount shows what could turn the host against its user: symlinks, and
// the files through which a repository makes git run programs. It does no I/O.
package guard

import (
	"path"
	"slices"
	"strings"

	"clawbridge/fsbridge"
)

// Nowhere starts the target of a link that must not be followed. Nothing can exist below /dev/null.
const Nowhere = "/dev/null/outside-workspace"

// maxLinks is how many links one target may lead through, as in Linux.
const maxLinks = 40

// Places says where the workspace is, by absolute path.
type Places struct {
	Sandbox string // in the sandbox
	Mount   string // on the host
}

// ReadLink returns the target of the symlink at p, and false if p is anything else.
type ReadLink func(p fsbridge.Path) (target string, ok bool)

// Show returns the target to show for a link in dir, and where that leads if it is inside.
//
// What it returns is either [Nowhere], or climbs through real directories no higher than the root
// and then only descends. So no chain of such links can leave the workspace, whatever the sandbox
// swaps in meanwhile. A ".." that follows a name is resolved here, with readLink.
func (p Places) Show(dir fsbridge.Path, target string, readLink ReadLink) (shown string, leadsTo fsbridge.Path, inside bool) {
	links := 0
	names, inside := p.resolve(split(string(dir)), target, readLink, &links)
	leadsTo, err := fsbridge.ParsePath(strings.Join(names, "/"))
	switch {
	case !inside || err != nil:
		return p.Blocked(dir, target), fsbridge.Root, false
	case path.IsAbs(target):
		return path.Join(p.Mount, string(leadsTo)), leadsTo, true
	case climbsThenDescends(target):
		return target, leadsTo, true
	}
	return path.Clean(strings.Repeat("../", len(split(string(dir)))) + string(leadsTo)), leadsTo, true
}

// Blocked returns a target that leads nowhere, and tells a reader what the link says.
func (p Places) Blocked(dir fsbridge.Path, target string) string {
	if !path.IsAbs(target) {
		target = path.Join(p.Sandbox, string(dir), target)
	}
	if shown := Nowhere + path.Clean(target); len(shown) < fsbridge.MaxPathBytes {
		return shown
	}
	return Nowhere
}

// Store undoes Show, for a target that the user wrote.
func (p Places) Store(target string) string {
	if rest, ok := below(target, p.Mount); ok {
		return p.Sandbox + rest
	}
	if rest, ok := below(target, Nowhere); ok && rest != "" {
		return rest
	}
	return target
}

func (p Places) resolve(at []string, target string, readLink ReadLink, links *int) ([]string, bool) {
	if path.IsAbs(target) {
		var ok bool
		if target, ok = below(target, p.Sandbox); !ok {
			return nil, false
		}
		at = nil
	}
	at = slices.Clone(at)
	names := split(target)
	lastClimb := -1
	for i, name := range names {
		if name == ".." {
			lastClimb = i
		}
	}
	for i, name := range names {
		if name == ".." {
			if len(at) == 0 {
				return nil, false
			}
			at = at[:len(at)-1]
			continue
		}
		if at = append(at, name); i > lastClimb {
			continue
		}
		here, err := fsbridge.ParsePath(strings.Join(at, "/"))
		if err != nil {
			return nil, false
		}
		if next, isLink := readLink(here); isLink {
			if *links++; *links > maxLinks {
				return nil, false
			}
			// The ending makes the link's last name count as one that is climbed out of.
			var inside bool
			if at, inside = p.resolve(at[:len(at)-1], next+"/x/..", readLink, links); !inside {
				return nil, false
			}
		}
	}
	return at, true
}

func climbsThenDescends(target string) bool {
	names := split(target)
	for len(names) > 0 && names[0] == ".." {
		names = names[1:]
	}
	return !slices.Contains(names, "..")
}

func split(p string) []string {
	return slices.DeleteFunc(strings.Split(p, "/"), func(name string) bool { return name == "" || name == "." })
}

// below returns what follows dir in p: nothing, or a slash and more.
func below(p, dir string) (string, bool) {
	rest, ok := strings.CutPrefix(p, dir)
	return rest, ok && (rest == "" || rest[0] == '/')
}

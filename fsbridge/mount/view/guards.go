package view

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/mount/guard"
)

// writable refuses a change to what is at p. With tree, what lies below p changes too.
func (v *View) writable(p fsbridge.Path, tree bool) error {
	for _, readOnly := range v.options.ReadOnlyPaths {
		if p.Within(readOnly) || tree && readOnly.Within(p) {
			return syscall.EROFS
		}
	}
	return nil
}

// nodeWritable is writable for every name of n.
func (v *View) nodeWritable(n *node) error {
	if len(v.options.ReadOnlyPaths) == 0 {
		return nil
	}
	for _, at := range n.names {
		if p, err := at.path(); err == nil && v.writable(p, false) != nil {
			return syscall.EROFS
		}
	}
	return nil
}

// noteSigns records what would make git accept dir.
func (v *View) noteSigns(dir *node) {
	if dir == nil || v.options.Trust {
		return
	}
	for _, text := range guard.Signs() {
		if dir.dir.children[text] != nil {
			if p, _, ok := dir.locate(); ok {
				v.gitDirs.Saw(p, text)
			}
		}
	}
}

func (at name) mayHaveRole() bool {
	dirText := ""
	if len(at.dir.names) > 0 {
		dirText = at.dir.names[0].text
	}
	return guard.MayHaveRole(dirText, at.text)
}

func (n *node) mayHaveRole() bool {
	return n.role != guard.Plain || slices.ContainsFunc(n.names, name.mayHaveRole)
}

func (v *View) roleAt(at name) guard.Role {
	if v.options.Trust || !at.mayHaveRole() {
		return guard.Plain
	}
	v.noteSigns(at.dir)
	v.noteSigns(at.dir.parent())
	p, _ := at.path()
	return v.gitDirs.Role(p)
}

// role returns what git makes of a regular file, under any name that the kernel may know it by.
func (v *View) role(n *node) guard.Role {
	if !n.info.Mode.IsRegular() {
		return guard.Plain
	}
	role := n.role
	for _, at := range n.names {
		if other := v.roleAt(at); role == guard.Plain {
			role = other
		} else if other != guard.Plain && other != role {
			return guard.Several
		}
	}
	return role
}

// A linkReader finds symlinks for the guards, and keeps the first failure.
type linkReader struct {
	view   *View
	caller Caller
	err    error
}

func (r *linkReader) read(p fsbridge.Path) (string, bool) {
	n := r.view.root
	for text := range strings.SplitSeq(string(p), "/") {
		if r.err != nil || n.dir == nil {
			return "", false
		}
		r.err = r.view.ensureListed(r.caller, n)
		if n = n.dir.children[text]; n == nil {
			return "", false
		}
	}
	return n.info.Target, n.info.Mode.Type() == fs.ModeSymlink
}

func (v *View) showLink(n *node, readLink guard.ReadLink) string {
	p, _, named := n.locate()
	if !named {
		if v.options.Trust {
			return n.info.Target
		}
		return guard.Nowhere
	}
	shown, _, inside := v.places.Show(p.Dir(), n.info.Target, readLink)
	if v.options.Trust {
		if inside && strings.HasPrefix(n.info.Target, "/") {
			return shown
		}
		return n.info.Target
	}
	if n.path() != p {
		return guard.Nowhere // it moved while readLink waited
	}
	v.noteSigns(n.parent())
	v.noteSigns(n.parent().parent())
	if v.gitDirs.BlocksLink(p) {
		return v.places.Blocked(p.Dir(), n.info.Target)
	}
	return shown
}

// readWhole returns the content of one of git's small files.
func (v *View) readWhole(c Caller, n *node) (string, error) {
	if n.info.Size > guard.MaxGitFileBytes {
		return "", syscall.EFBIG
	}
	content := make([]byte, n.info.Size)
	size, err := v.read(c, n, content, 0, nil)
	return string(content[:size]), err
}

// showGitFile returns what git may see of a config or a pointer.
func (v *View) showGitFile(c Caller, n *node, role guard.Role) (string, error) {
	content, err := v.readWhole(c, n)
	if err != nil {
		return "", err
	}
	p, _, named := n.locate()
	// A relative path means something else under each name.
	oneName := named && len(n.names) == 1 && n.role == guard.Plain
	switch {
	case role == guard.Config && oneName:
		return v.places.ShowConfig(p.Dir(), content), nil
	case role == guard.Config:
		return v.places.ShowConfig(fsbridge.Root, content), nil
	case !named:
		return "", syscall.ESTALE
	case role == guard.Several || !oneName:
		return "", syscall.EACCES
	}
	links := &linkReader{view: v, caller: c}
	if role == guard.Alternates {
		shown, stores := v.places.ShowAlternates(p.Dir().Dir(), content, links.read)
		for _, store := range stores {
			v.gitDirs.PointedAt(store)
		}
		return shown, links.err
	}
	shown, leadsTo, inside := v.places.ShowPointer(p, content, links.read)
	if inside && p.Base() != "gitdir" { // which points back at a .git file
		v.gitDirs.PointedAt(leadsTo)
	}
	return shown, links.err
}

// measureGitFile learns the size that a file will be shown with. Git and tar take it from stat,
// before they open the file.
func (v *View) measureGitFile(c Caller, n *node) {
	role := v.role(n)
	if !role.Rewritten() || v.fileOf(n).writers > 0 {
		return
	}
	shown, err := v.showGitFile(c, n, role) // opening it will report a failure
	n.file.shown, n.file.shownSize = err == nil && n.file.writers == 0, int64(len(shown))
}

// restoreGitFile undoes the guard's rewriting in a file that the user has written from what was
// shown, so that the sandbox keeps its settings.
func (v *View) restoreGitFile(c Caller, n *node, role guard.Role) error {
	if !role.Rewritten() || !n.info.Mode.IsRegular() {
		return nil
	}
	dirty := n.dirty
	content, err := v.readWhole(c, n)
	if errors.Is(err, syscall.EFBIG) || errors.Is(err, syscall.EACCES) || n.dirty != dirty {
		return nil
	} else if err != nil {
		return err
	}
	stored := content
	switch role {
	case guard.Config:
		stored = guard.StoreConfig(content)
	case guard.Pointer:
		stored = v.places.StorePointer(content)
	case guard.Alternates:
		stored = v.places.StoreAlternates(content)
	}
	if stored == content {
		return nil
	}
	n.file.opens++
	defer v.letGo(n)
	defer v.noticeNode(n, staleData)
	if err := v.write(n, []byte(stored), 0, false); err != nil {
		return err
	}
	_, err = v.setAttr(n, fsbridge.Attr{Size: new(int64(len(stored)))})
	return err
}

// Package gitdir knows the insides of a .git directory, as far as the mirror needs them: what may
// leave the host, and where a sandbox's commits hang. It runs no git.
package gitdir

import (
	"slices"
	"strings"

	"clawbridge/sync/tree"
)

// travels reports whether git needs this entry of a repository's top directory. Anything else may
// hold a credential, as logs and FETCH_HEAD do, or code, as hooks does.
func travels(name string) bool {
	switch name {
	case "HEAD", "config", "config.worktree", "index", "packed-refs", "shallow", "objects", "refs", "reftable", "info", "lfs":
		return true
	}
	return strings.HasPrefix(name, "sharedindex.")
}

// Private reports whether p lies in a .git directory and stays on the host.
func Private(p tree.Path, isDir bool) bool {
	gitDir, ok := tree.GitDirOf(p)
	if !ok || p == gitDir {
		return false
	}
	names := strings.Split(string(p[len(gitDir)+1:]), "/")
	if names[0] == "modules" {
		// A submodule's name may have slashes, so its repository starts at the first name that git uses.
		start := slices.IndexFunc(names[min(2, len(names)):], func(name string) bool { return travels(name) || name == "hooks" || name == "logs" })
		if start < 0 {
			return !isDir
		}
		names = names[2+start:]
	}
	last := names[len(names)-1]
	switch {
	case !travels(names[0]), strings.HasSuffix(last, ".lock"):
		return true
	case len(names) == 1:
		return false
	case names[0] == "objects": // what git derives or has not finished
		return names[1] == "info" || strings.HasPrefix(names[1], "tmp_") || strings.HasPrefix(last, "tmp_") ||
			strings.HasPrefix(last, ".tmp-") || strings.HasPrefix(last, "multi-pack-index")
	case names[0] == "lfs":
		return names[1] != "objects"
	}
	return names[0] == "refs" && names[1] == "stash"
}

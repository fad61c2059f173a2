package gate

import "golang.org/x/sys/unix"

// Traverse are the flags that open a directory only to name things in it.
const Traverse = unix.O_RDONLY | unix.O_DIRECTORY

func open(root int, path string, flags int, perm uint32) (int, error) {
	return walk(root, path, flags, perm)
}

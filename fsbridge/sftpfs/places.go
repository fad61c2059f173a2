package sftpfs

import (
	"strings"
	"sync"
)

// places follows the roots of trees and the names of open files through our own renames.
type places struct {
	mu    sync.RWMutex
	paths map[*place]string
}

type place struct{ all *places }

func (ps *places) add(path string) *place {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.paths == nil {
		ps.paths = map[*place]string{}
	}
	p := &place{ps}
	ps.paths[p] = path
	return p
}

// moved records a rename, or with no destination a removal.
func (ps *places) moved(from, to string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for p, path := range ps.paths {
		rest, below := strings.CutPrefix(path, from)
		switch below = below && (rest == "" || rest[0] == '/'); {
		case below && to != "":
			ps.paths[p] = to + rest
		case below, path == to:
			ps.paths[p] = ""
		}
	}
}

// path is "" once the name is gone. open is false after close.
func (p *place) path() (path string, open bool) {
	p.all.mu.RLock()
	defer p.all.mu.RUnlock()
	path, open = p.all.paths[p]
	return path, open
}

func (p *place) close() {
	p.all.mu.Lock()
	defer p.all.mu.Unlock()
	delete(p.all.paths, p)
}

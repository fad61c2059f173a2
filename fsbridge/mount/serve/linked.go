package serve

import (
	"context"
	"time"

	"clawbridge/fsbridge"
)

const (
	// maxLinked bounds the files that are looked at after every tool call.
	maxLinked = 512
	// linkedTime is how often they are looked at otherwise.
	linkedTime = time.Second
)

// linkedFiles are files that the host knows, and that have other names too. A write through a name
// in an unwatched directory raises no event for us, so we look.
type linkedFiles map[fsbridge.Path]fsbridge.Info

// note records what the host is being told of p. A nil info means that nothing is there.
func (l linkedFiles) note(p fsbridge.Path, info *fsbridge.Info) {
	_, known := l[p]
	if info == nil || !hasOtherNames(info) {
		delete(l, p)
	} else if known || len(l) < maxLinked {
		l[p] = *info
	}
}

// hasOtherNames leaves out read-only files, of which a cloned repository has thousands.
func hasOtherNames(info *fsbridge.Info) bool {
	return info.Mode.IsRegular() && info.Links > 1 && info.Mode&0o222 != 0
}

// reportAll is reportChanges, with the changes that raise no event.
func (s *session) reportAll(ctx context.Context) error {
	if err := s.reportChanges(ctx); err != nil || s.watcher == nil {
		return err
	}
	changes := newChangeSet()
	for p, before := range s.linked {
		if !s.listed.has(p.Dir()) {
			delete(s.linked, p)
		} else if now, err := s.tree.Stat(ctx, p); err != nil || now.Size != before.Size || now.ModTime != before.ModTime || now.Mode != before.Mode || now.Links != before.Links {
			changes.foreign[p] = true
		}
	}
	if len(changes.foreign) == 0 {
		return nil
	}
	return s.report(ctx, changes, nil)
}

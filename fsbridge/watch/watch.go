// Package watch implements [fsbridge.Watcher].
package watch

import (
	"errors"

	"clawbridge/fsbridge"
)

// New reports that there are no change events, so that the caller scans.
func New(string) (fsbridge.Watcher, error) { return nil, errors.ErrUnsupported }

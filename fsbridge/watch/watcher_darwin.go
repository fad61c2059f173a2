package watch

import (
	"errors"
	"fmt"

	"clawbridge/fsbridge"
)

// New fails with [errors.ErrUnsupported], so that the caller scans.
func New(dir string) (fsbridge.Watcher, error) {
	return nil, fmt.Errorf("watch %s on macOS: %w", dir, errors.ErrUnsupported)
}

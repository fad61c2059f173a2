package fsbridge

import (
	"fmt"
	"io/fs"
	"strings"
)

// Check reports whether a real file could have this description. Call it on one that a guest sent.
func (i Info) Check() error {
	isLink := i.Mode&fs.ModeSymlink != 0
	switch {
	case FileMode(UnixMode(i.Mode)) != i.Mode && i.Mode&^ChmodBits != fs.ModeIrregular:
		return fmt.Errorf("impossible mode %v", i.Mode)
	case i.Size < 0:
		return fmt.Errorf("impossible size %d", i.Size)
	case !isLink && i.Target != "", len(i.Target) > MaxPathBytes, strings.Contains(i.Target, "\x00"):
		return fmt.Errorf("impossible link target %.80q", i.Target)
	}
	return nil
}

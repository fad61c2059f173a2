package fsbridge

import "math"

// What a sandbox's files leave free on a disk of the host: this much, or a hundredth if that is less.
const (
	reserveBytes = 256 << 20
	reserveFiles = 10_000
)

// Room is how many bytes a sandbox may still have written to the disk.
func (s Space) Room() int64 {
	if s.Blocks == 0 { // it does not tell
		return math.MaxInt64
	}
	return s.beyond(1)
}

// NearlyFull reports whether half of what [Space.Room] leaves free is gone too.
func (s Space) NearlyFull() bool { return s.Blocks > 0 && s.beyond(2) == 0 }

func (s Space) beyond(reserveDivisor uint64) int64 {
	if s.FreeFiles < min(reserveFiles, s.Files/100)/reserveDivisor {
		return 0
	}
	block := uint64(s.BlockSize)
	return max(int64(s.AvailableBlocks*block)-int64(min(reserveBytes, s.Blocks*block/100)/reserveDivisor), 0)
}

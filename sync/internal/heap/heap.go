// Package heap trades a little time for memory in a process that holds a large tree.
package heap

import (
	"os"
	"runtime/debug"
	"sync"
)

const largeTree = 50_000

var collectSooner = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
})

// Expect is told how many entries are being gathered. The heap of a large tree is mostly that tree,
// which the collector's default would let garbage double.
func Expect(entries int) {
	if entries > largeTree {
		collectSooner()
	}
}

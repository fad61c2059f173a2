// Package parallel runs many small file operations side by side.
package parallel

import (
	"sync"
	"sync/atomic"
)

// Each calls do with 0 to n-1, from at most that many workers, and waits for all.
func Each(workers, n int, do func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			do(i)
		}
	}
	var others sync.WaitGroup
	for range min(workers, n) - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
}

package wire

import "sync"

var largeBlocks = sync.Pool{New: func() any { return new([maxFrameBytes]byte) }}

// newBlock returns room for a frame's payload. Bulk data reuses its blocks.
func newBlock(size int) []byte {
	if size <= smallWriteBytes {
		return make([]byte, size)
	}
	return largeBlocks.Get().(*[maxFrameBytes]byte)[:size]
}

func freeBlock(block []byte) {
	if cap(block) == maxFrameBytes {
		largeBlocks.Put((*[maxFrameBytes]byte)(block[:maxFrameBytes]))
	}
}

// An inbox queues the bytes that a stream has received.
type inbox struct {
	blocks [][]byte
	offset int // into blocks[0]
	size   int
}

// add takes over block. Neighbours that fit in one block are joined, so that a peer that sends tiny
// frames costs no more memory than one that sends large ones.
func (q *inbox) add(block []byte) {
	q.size += len(block)
	if last := len(q.blocks) - 1; last >= 0 && len(q.blocks[last])+len(block) <= maxFrameBytes {
		q.blocks[last] = append(q.blocks[last], block...)
		freeBlock(block)
		return
	}
	q.blocks = append(q.blocks, block)
}

func (q *inbox) read(p []byte) int {
	n := 0
	for n < len(p) && len(q.blocks) > 0 {
		copied := copy(p[n:], q.blocks[0][q.offset:])
		n += copied
		if q.offset += copied; q.offset == len(q.blocks[0]) {
			freeBlock(q.blocks[0])
			q.blocks[0] = nil
			q.blocks, q.offset = q.blocks[1:], 0
		}
	}
	q.size -= n
	return n
}

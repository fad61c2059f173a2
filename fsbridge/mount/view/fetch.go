package view

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/mount/blocks"
	"clawbridge/fsbridge/mount/protocol"
	"clawbridge/internal/fault"
	"clawbridge/internal/wire"
)

// What may be on its way that nobody has asked for yet.
const (
	maxAheadCount = 1024
	maxAheadBytes = 2 * maxReadAhead
)

var buffers = sync.Pool{New: func() any { return new([blockBytes]byte) }}

// A fetch is one request for blocks of a file.
type fetch struct {
	feed        *feed
	node        *node
	request     protocol.ReadRequest
	version     uint64 // of the node's content when it was asked for
	dirty       uint64
	speculative bool // the file may not be open
	charge      int  // its bytes, if it is fetched ahead

	// With neither usable nor err, it has to be tried again.
	landed bool
	usable bool
	err    error
	blocks []*blocks.Block
}

func (ft *fetch) finished() bool { return ft.landed || ft.feed.ctx.Err() != nil }

// fetching returns the fetch that will bring a block, if any.
func (f *file) fetching(index int64) *fetch {
	if ft := f.fetches[index]; ft != nil && !ft.finished() {
		return ft
	}
	return nil
}

// settledInGuest reports whether a read of n would not have to wait for an op.
func (v *View) settledInGuest(n *node) bool {
	_, after, named := n.locate()
	return v.clean(n) && after == 0 && (named || n.file.pinSeq <= v.spool.Acked())
}

func (v *View) newFetch(f *feed, n *node, first, count int64) *fetch {
	p, after, named := n.locate()
	if !named {
		after = n.file.pinSeq
	}
	return &fetch{feed: f, node: n, version: n.file.version, dirty: n.dirty, request: protocol.ReadRequest{
		Handle: n.file.handle, Path: p, After: max(after, n.dirty), Offset: first * blockBytes, Size: int(count * blockBytes),
	}}
}

func (ft *fetch) register() {
	f := ft.node.file
	if f.fetches == nil {
		f.fetches = map[int64]*fetch{}
	}
	for i := range int64(ft.request.Size / blockBytes) {
		f.fetches[ft.request.Offset/blockBytes+i] = ft
	}
}

// fetchMissing asks for the blocks between two offsets that are neither here nor on their way, until
// send declines. It returns how far it got. The view must be connected.
func (v *View) fetchMissing(n *node, from, to int64, send func(*fetch) bool) int64 {
	f, last := n.file, blockCount(min(to, n.info.Size))
	missing := func(index int64) bool {
		return index < last && f.fetching(index) == nil && !v.options.Cache.Has(f.blocks[index])
	}
	for index := from / blockBytes; index < last; index++ {
		if !missing(index) {
			continue
		}
		count := int64(1)
		for count < protocol.MaxReadBytes/blockBytes && missing(index+count) {
			count++
		}
		if !send(v.newFetch(v.feed, n, index, count)) {
			return index * blockBytes
		}
		index += count - 1
	}
	return last * blockBytes
}

// fetchHead asks for all of a small file, or for the start of a large one and that the guest hold it.
func (v *View) fetchHead(f *feed, n *node) *fetch {
	count := int64(1)
	if n.info.Size <= protocol.MaxReadBytes {
		count = protocol.MaxReadBytes / blockBytes
	}
	v.handleOf(n)
	ft := v.newFetch(f, n, 0, count)
	if ft.request.Keep = true; len(n.names) == 0 {
		// The kernel found n just before it was replaced, and may well lose the same race again.
		ft.request.Path = n.lostPath
	}
	v.fetchNow(ft)
	return ft
}

// fetchNow uses a stream of its own, so that it does not queue behind what is fetched ahead.
func (v *View) fetchNow(ft *fetch) bool {
	ft.register()
	f := ft.feed
	f.calls.Go(func() {
		stream, err := protocol.Read.Open(f.ctx, v.options.Conn, f.name)
		if err == nil {
			defer stream.Close()
			if err = stream.Send([]protocol.ReadRequest{ft.request}); err == nil {
				err = v.receiveFetch(&replies{Stream: stream}, ft)
			}
		}
		if err != nil {
			f.cancel(err)
		}
	})
	return true
}

// fetchAhead queues ft on the one stream whose answers come in order, unless that is full.
func (v *View) fetchAhead(ft *fetch) bool {
	f := ft.feed
	if f.aheadCount >= maxAheadCount || f.aheadBytes >= maxAheadBytes {
		return false
	}
	ft.register()
	ft.charge = min(ft.request.Size, int(ft.node.info.Size-ft.request.Offset))
	f.aheadCount, f.aheadBytes = f.aheadCount+1, f.aheadBytes+ft.charge
	f.ahead <- ft
	return true
}

func (v *View) carryAhead(f *feed) error {
	stream, err := protocol.Read.Open(f.ctx, v.options.Conn, f.name)
	if err != nil {
		return err
	}
	defer stream.Close()
	sent, answers := make(chan *fetch, maxAheadCount), &replies{Stream: stream}
	f.calls.Go(func() { f.cancel(sendAhead(f, stream, sent)) })
	for {
		select {
		case <-f.ctx.Done():
			return nil
		case ft := <-sent:
			if err := v.receiveFetch(answers, ft); err != nil {
				return err
			}
		}
	}
}

func sendAhead(f *feed, stream *wire.Stream, sent chan<- *fetch) error {
	var requests []protocol.ReadRequest
	for {
		select {
		case <-f.ctx.Done():
			return nil
		case ft := <-f.ahead:
			requests = append(requests, ft.request)
			sent <- ft
		}
		if len(f.ahead) == 0 {
			if err := stream.Send(requests); err != nil {
				return err
			}
			requests = requests[:0]
		}
	}
}

// replies is the receiving end of a [protocol.Read].
type replies struct {
	*wire.Stream
	left []protocol.ReadReply
}

func (r *replies) next() (reply protocol.ReadReply, err error) {
	if len(r.left) == 0 {
		r.left = nil
		if err := r.Expect(&r.left); err != nil {
			return reply, err
		}
		if len(r.left) == 0 || len(r.left) > protocol.MaxReplies {
			return reply, fmt.Errorf("the guest sent %d answers to reads at once", len(r.left))
		}
	}
	reply, r.left = r.left[0], r.left[1:]
	return reply, nil
}

func (v *View) receiveFetch(stream *replies, ft *fetch) error {
	reply, err := stream.next()
	if err != nil {
		return err
	}
	if err := reply.Err.Err(); errors.Is(err, fault.Unavailable) {
		return err
	}
	if reply.Size < 0 || reply.Size > ft.request.Size || reply.Zeros && reply.Size%blockBytes != 0 ||
		reply.Err == nil && (reply.Info.Check() != nil || !reply.Info.Mode.IsRegular()) {
		return fmt.Errorf("the guest sent a bad answer to a read of %d bytes", ft.request.Size)
	}
	buffer := buffers.Get().(*[blockBytes]byte)
	defer buffers.Put(buffer)
	var fetched []*blocks.Block
	for index, left := ft.request.Offset/blockBytes, reply.Size; left > 0; index++ {
		if reply.Zeros {
			fetched, left = append(fetched, &blocks.Zeros), left-blockBytes
			continue
		}
		data := buffer[:min(left, blockBytes)]
		if _, err := io.ReadFull(stream, data); err != nil {
			return err
		}
		var key blocks.Key
		if reply.Settled && len(data) == blockLength(reply.Info.Size, index) {
			key = v.cacheKey(&reply.Info)
		}
		fetched, left = append(fetched, v.options.Cache.Save(key, index, data)), left-len(data)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	ft.landed, ft.blocks = true, fetched
	v.land(ft, &reply)
	if ft.charge > 0 {
		ft.feed.aheadCount, ft.feed.aheadBytes = ft.feed.aheadCount-1, ft.feed.aheadBytes-ft.charge
		v.pump()
	}
	v.heard()
	return nil
}

// land judges the answer to a fetch, and keeps the blocks that are still wanted.
func (v *View) land(ft *fetch, reply *protocol.ReadReply) {
	n, f, first := ft.node, ft.node.file, ft.request.Offset/blockBytes
	defer func() {
		for i := range int64(ft.request.Size / blockBytes) {
			if f.fetches[first+i] == ft {
				delete(f.fetches, first+i)
			}
		}
	}()
	ft.usable, ft.err = v.judge(ft, reply)
	if ft.request.Keep && reply.Held {
		if ft.usable && f.handle == ft.request.Handle {
			f.pinned, f.pinFailed = true, false
		} else if f.handle != ft.request.Handle || !f.pinned {
			v.closeInGuest(n, ft.request.Handle, fsbridge.Root)
			if f.handle == ft.request.Handle {
				f.handle = 0
			}
		}
	}
	if !ft.usable {
		return
	}
	for i, b := range ft.blocks {
		index := first + int64(i)
		// A block of another length belongs to a size that has yet to be reported.
		if f.fetches[index] == ft && blockLength(int64(reply.Size), int64(i)) == blockLength(n.info.Size, index) {
			v.setBlock(f, index, b)
		}
	}
	if !reply.Settled && (reply.Info.ChangeTime != 0 || time.Since(f.stamped) < settleTime) {
		f.unsettled = true
	}
}

// judge decides whether a reply is of the file that was meant, as it is now.
func (v *View) judge(ft *fetch, reply *protocol.ReadReply) (usable bool, err error) {
	n, f := ft.node, ft.node.file
	p, _, named := n.locate()
	moved := p != ft.request.Path
	if ft.request.Keep && f.users > 0 && !named {
		return false, syscall.ESTALE
	}
	if n.dirty != ft.dirty && (moved || reply.Size < ft.request.Size && reply.Info.Size != n.info.Size) {
		return false, nil // the user's own change overtook it
	}
	err = reply.Err.Err()
	held := reply.Held && !ft.request.Keep
	sameFile := err == nil && (held || n.is(&reply.Info) && (n.info.Inode != 0 || !moved))
	sameVersion := sameFile && stampOf(&reply.Info) == n.stamp
	switch {
	case ft.speculative:
		return sameVersion, nil
	case moved && named && !sameFile:
		return false, nil
	case err != nil && !fsbridge.IsAbsent(err):
		return false, err
	case err == nil && ft.request.Keep && !sameVersion && v.clean(n) && f.users == 0 && !n.deleted && (f.version == ft.version || !named):
		// Nobody has read the file that we knew, so the one that is there now can take its place. That
		// way an open always finds one whole version, however often the sandbox replaces it.
		v.unindex(n)
		v.update(n, &reply.Info, true)
		if v.unindex(n); named || reply.Held {
			v.index(n)
		}
		ft.register()
		return true, nil
	case ft.request.Keep && !sameFile && err == nil && f.version != ft.version:
		return false, nil
	case !sameFile:
		if dir := n.parent(); dir != nil {
			dir.dir.unlist()
			v.recheck.dirs[dir] = true
		}
		return false, syscall.ESTALE
	}
	return true, nil
}

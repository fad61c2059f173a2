package view

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/mount/protocol"
	"clawbridge/fsbridge/mount/spool"
)

// Beyond these, writers wait for the sandbox.
const (
	maxPendingOps   = 32 << 10
	maxPendingBytes = 256 << 20
)

// The outbox holds the ops that the sandbox has not acknowledged.
type outbox struct {
	spool          *spool.Spool
	pending        []*op // in order, without gaps
	pendingBytes   int64
	lastHandle     uint64
	queued, urgent chan struct{}
	scratch        []byte
}

type op struct {
	spool.Entry
	node  *node  // what it changes; nil for an op from an earlier daemon
	names []name // what it touches
	// awaited means that a caller takes the outcome. If none does, a failure is a refusal.
	awaited   bool
	abandoned bool // its caller has been told that it failed
	done      bool
	err       error
}

// admit is the first step of every change: it waits for room in the spool.
func (v *View) admit(c Caller) error {
	if v.options.ReadOnly || v.frozen {
		return syscall.EROFS
	}
	return v.wait(c, func() bool { return len(v.pending) < maxPendingOps && v.pendingBytes < maxPendingBytes })
}

// submit spools an op about n. The caller then changes the picture to match.
func (v *View) submit(request protocol.Op, n *node, names ...name) (*op, error) {
	if v.closed || v.sealed && request.Kind.Changes() && request.Undoes == 0 {
		return nil, errUnmounted
	}
	request.Deleted = n.deleted || request.Undoes != 0
	entry, err := v.spool.Append(request)
	if err != nil {
		return nil, fmt.Errorf("write to the spool: %w", err)
	}
	o := &op{Entry: entry, node: n, names: names}
	seq, now := entry.Op.Seq, time.Now().UnixNano()
	if request.Kind.Changes() {
		n.dirty, n.info.ChangeTime = seq, now
	}
	for _, at := range names {
		d := at.dir.dir
		if d.touched == nil {
			d.touched = map[string]uint64{}
		}
		d.touched[at.text] = seq
		delete(d.missed, at.text)
		at.dir.dirty, at.dir.info.ModTime, at.dir.info.ChangeTime = seq, now, now
	}
	v.enqueue(o)
	return o, nil
}

func (v *View) enqueue(o *op) {
	v.pending = append(v.pending, o)
	v.pendingBytes += o.DataSize
	signal(v.queued)
}

// hurry sends what is pending without lingering.
func (v *View) hurry() {
	if len(v.pending) > 0 {
		signal(v.urgent)
	}
}

// await returns the outcome of o. If that does not come, the caller is told that o failed, although
// it will still be applied.
func (v *View) await(c Caller, o *op) error {
	o.awaited = true
	if err := v.wait(c, func() bool { return o.done }); err != nil {
		o.awaited, o.abandoned = false, true
		for _, at := range o.names {
			v.noticeEntry(at)
		}
		return err
	}
	return o.err
}

// confirm returns the outcome of o if the sandbox might not let us change these nodes, so that the
// caller gets the true errno. If the outcome does not come, o goes behind like any other op.
func (v *View) confirm(c Caller, o *op, always bool, nodes ...*node) error {
	if !always && !slices.ContainsFunc(nodes, v.doubtful) {
		return nil
	}
	o.awaited = true
	if v.wait(c, func() bool { return o.done }) != nil {
		o.awaited = false
		return nil
	}
	for _, n := range nodes {
		n.proven = o.err == nil
	}
	return o.err
}

func (v *View) doubtful(n *node) bool {
	return !n.proven && (n.info.UID != v.owner || n.info.Mode&0o200 == 0 || n.info.Device != v.root.info.Device)
}

// changeAttrs does to info what o does to a file.
func (o *op) changeAttrs(info *fsbridge.Info) {
	switch request := &o.Op; {
	case request.Kind == protocol.Open && request.Flags&fsbridge.Truncate != 0:
		info.Size = 0
	case request.Kind == protocol.Write && request.Flags&fsbridge.Append != 0:
		info.Size += o.DataSize
	case request.Kind == protocol.Write:
		info.Size = max(info.Size, request.Offset+o.DataSize)
	case request.Kind == protocol.SetAttr:
		attr := request.Attr
		if attr.Mode != nil {
			info.Mode = info.Mode&^fsbridge.ChmodBits | *attr.Mode
		}
		if attr.Size != nil {
			info.Size = *attr.Size
		}
		if attr.ModTime != nil {
			info.ModTime = *attr.ModTime
		}
		if attr.AccessTime != nil {
			info.AccessTime = *attr.AccessTime
		}
	}
}

// settle takes the outcome of the ops that a report acknowledges.
func (v *View) settle(report *protocol.Report) error {
	count := int(report.Applied - v.spool.Acked())
	if count == 0 {
		return nil
	}
	settled, refusals := v.pending[:count], report.Refusals
	for _, o := range settled {
		for len(refusals) > 0 && refusals[0].To < o.Op.Seq {
			refusals = refusals[1:]
		}
		if len(refusals) > 0 && refusals[0].From <= o.Op.Seq && o.Op.Kind != protocol.Close {
			o.err = reasonOf(refusals[0])
		}
	}
	// Nothing leaves the spool before what was refused is safe elsewhere.
	if err := v.keepRefused(settled); err != nil {
		return err
	}
	if err := v.spool.Ack(report.Applied); err != nil {
		return err
	}
	for _, o := range settled {
		o.done, v.pendingBytes = true, v.pendingBytes-o.DataSize
		for _, at := range o.names {
			if at.dir.dir.touched[at.text] == o.Op.Seq {
				delete(at.dir.dir.touched, at.text)
			}
		}
	}
	for _, o := range slices.Backward(settled) {
		if o.err != nil && o.node != nil {
			v.takeBack(o)
		}
	}
	clear(settled)
	v.pending = v.pending[count:]
	return nil
}

// takeBack prepares the picture for the report's word on an op that failed.
func (v *View) takeBack(o *op) {
	if f := o.node.file; f != nil && o.Op.Seq == f.pinSeq {
		f.pinFailed = true
	}
	if o.Op.Kind == protocol.Mkdir {
		v.expire(o.node) // what is there is the sandbox's, and not empty
	}
	if o.Op.Kind == protocol.Rename && o.Op.How != fsbridge.Exchange {
		// Moving it back keeps it the same node, for whoever has it open or works in it.
		if from, to := o.names[0], o.names[1]; to.node() == o.node && from.node() == nil && !from.pending() && !from.dir.within(o.node) && from.dir.within(v.root) {
			v.attach(from, v.detach(to))
			if o.awaited {
				return // the kernel has not moved it either
			}
		}
	}
	for _, at := range o.names {
		v.noticeEntry(at)
		v.noticeListing(at.dir)
	}
	o.node.deleted = o.node.deleted && o.Op.Deleted
	if o.Op.Kind.Changes() {
		o.node.stamp = stamp{} // so that the times shown are put right too
	}
}

func (v *View) unsentChanges() (count int) {
	for _, o := range v.pending {
		if o.Op.Kind.Changes() {
			count++
		}
	}
	return count
}

// Drain waits until the sandbox has acknowledged every change made so far. It waits as long as the
// sandbox shows signs of life.
func (v *View) Drain(ctx context.Context) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.unsentChanges() == 0 {
		return nil
	}
	last := v.spool.Last()
	return v.wait(ctx, func() bool { return v.spool.Acked() >= last })
}

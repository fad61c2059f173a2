package view

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/mount/protocol"
	"clawbridge/internal/fault"
)

const (
	// grace is how long a call still waits when others have already run out of patience.
	grace = time.Second
	// pingAfter is the silence after which we ask whether the sandbox is slow or gone.
	pingAfter = 500 * time.Millisecond
	// pollTime is how often a waiting call looks at the clock and at its caller.
	pollTime = 50 * time.Millisecond
	// tendTime is how often open files and the link are looked after.
	tendTime = 200 * time.Millisecond
	// spaceTime is how long the free space is believed that came with a report. Others use the disk too.
	spaceTime = time.Minute
	// maxTries bounds the repeats of a request that other changes keep overtaking.
	maxTries = 16
)

var (
	errUnmounted = fmt.Errorf("the mount has ended: %w", syscall.ENOTCONN)
	errRestless  = fmt.Errorf("the sandbox's answers keep being out of date: %w", syscall.EIO)
)

// A Caller is whoever waits for a call. A context is one. Unlike a context, it may close Done for a
// reason that turns out to be harmless: the wait ends only when Err says so.
type Caller interface {
	Done() <-chan struct{}
	Err() error
}

func (v *View) broadcast() {
	if v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}

func (v *View) nextChange() <-chan struct{} {
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	return v.changed
}

// heard notes a sign of life.
func (v *View) heard() {
	v.awaiting = time.Time{}
	v.broadcast()
}

// wait lets go of the lock until done holds. It gives up when the sandbox has been silent for too
// long, counted from when the first caller began to wait, so that later ones fail quickly.
func (v *View) wait(c Caller, done func() bool) error {
	if done() {
		return nil
	}
	v.hurry()
	_, ours := c.(context.Context) // else it is a program's call, through the kernel
	start, interrupt, interrupted := time.Now(), c.Done(), false
	poll := time.NewTicker(pollTime)
	defer poll.Stop()
	for !done() {
		if v.awaiting.IsZero() {
			v.awaiting = time.Now()
		}
		if v.closed || v.sealed && !ours {
			return errUnmounted
		}
		if time.Since(v.awaiting) > v.options.Patience && time.Since(start) > min(grace, v.options.Patience) {
			return v.timedOut()
		}
		changed := v.nextChange()
		v.mu.Unlock()
		var err error
		select {
		case <-changed:
		case <-interrupt:
			interrupt, interrupted, err = nil, true, c.Err()
		case <-poll.C:
			if interrupted {
				err = c.Err()
			}
		}
		v.mu.Lock()
		if err != nil && !done() {
			return err
		}
	}
	return nil
}

func (v *View) timedOut() error {
	if v.feedErr != nil {
		return fault.Unavailable.Errorf("the sandbox does not answer (%s): %w", fault.Printable(v.feedErr.Error()), syscall.ETIMEDOUT)
	}
	return fault.Unavailable.Errorf("the sandbox does not answer: %w", syscall.ETIMEDOUT)
}

// idle is wait for a background worker, which has all the time in the world. It reports false when
// the view is closed.
func (v *View) idle(done func() bool) bool {
	for !v.closed && !done() {
		changed := v.nextChange()
		v.mu.Unlock()
		<-changed
		v.mu.Lock()
	}
	return !v.closed
}

// tend does what is due by the clock.
func (v *View) tend() {
	ticker := time.NewTicker(tendTime)
	defer ticker.Stop()
	for {
		select {
		case <-v.ctx.Done():
			return
		case <-ticker.C:
		}
		v.mu.Lock()
		if f := v.feed; v.connected() && !v.closed {
			if !f.pinging && !v.awaiting.IsZero() && time.Since(v.awaiting) > min(pingAfter, v.options.Patience/4) {
				f.pinging = true
				v.askSpace(f, func(fsbridge.Space, error) { f.pinging = false })
			}
			v.pinOpenFiles(tendTime)
			v.recheckOpenFiles()
			v.sweep()
			v.pruneBlocks()
		}
		v.mu.Unlock()
	}
}

// askSpace calls answered with the lock held.
func (v *View) askSpace(f *feed, answered func(fsbridge.Space, error)) {
	f.calls.Go(func() {
		start := time.Now()
		space, err := protocol.Space.Call(f.ctx, v.options.Conn, f.name)
		v.mu.Lock()
		defer v.mu.Unlock()
		if answered(space, err); err == nil {
			f.took(start)
			v.heard()
		}
		v.broadcast()
	})
}

// Space is statfs.
func (v *View) Space(c Caller) (fsbridge.Space, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	f, err := v.liveFeed(c)
	if err != nil {
		return fsbridge.Space{}, err
	}
	if age := time.Since(f.spaceAt); f.spaceComes && age < spaceTime || age < trustTime && f.spaceTurn == v.turn {
		return f.space, nil
	}
	var answered bool
	var failure error
	v.askSpace(f, func(space fsbridge.Space, err error) {
		if answered, failure = true, err; err == nil {
			f.space, f.spaceAt, f.spaceTurn = space, time.Now(), v.turn
		}
	})
	if err := v.wait(c, func() bool { return answered }); err != nil {
		return fsbridge.Space{}, err
	}
	return f.space, failure
}

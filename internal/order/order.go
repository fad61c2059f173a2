// Package order keeps the one ordering rule: a tool call sees every write made before it, and when
// it returns, every view of the workspace shows what it wrote.
//
// A mirror or a mount talks to the guest on a long-lived stream of its own, a feed, and numbers what
// it sends in each direction. A call carries one [Mark] per feed each way. The guest starts the call
// once the feeds have reached their marks, and the host returns once its views have reached theirs.
// Feeds and call travel side by side, so the rule costs no round trip.
package order

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"clawbridge/internal/fault"
)

// A Mark is a position in one direction of a feed.
type Mark struct {
	Feed string
	Seq  uint64
	// Lost, in a mark that comes back, means that the feed broke: the view must check for itself.
	Lost bool
}

// A View is the host's end of a feed.
type View interface {
	// Ahead starts sending every write made so far and returns the mark behind the last. It waits
	// for the sandbox only to open the feed, which is in [Feeds] by the time Ahead returns.
	Ahead(ctx context.Context) (Mark, error)
	// CatchUp returns once the view shows all that the guest had sent at the mark. The guest chose
	// mark.Seq.
	CatchUp(ctx context.Context, mark Mark) error
}

// A Feed is the guest's end. A call gives both methods the same ctx, by which a feed may know it.
type Feed interface {
	// Reach returns once the host's writes up to seq are applied, or the feed has ended.
	Reach(ctx context.Context, seq uint64) error
	// Flush sends every change that is complete now, and returns the position behind the last.
	Flush(ctx context.Context) (seq uint64, err error)
}

// Turn makes a call on the host's side of the rule. The call sends the marks it is given, and
// returns those that came back.
func Turn(ctx context.Context, views []View, call func(ahead []Mark) ([]Mark, error)) error {
	ahead := make([]Mark, len(views))
	for i, view := range views {
		var err error
		if ahead[i], err = view.Ahead(ctx); err != nil {
			return err
		}
	}
	back, err := call(ahead)
	if err != nil {
		return err
	}
	if len(back) != len(views) {
		return fmt.Errorf("the guest answered %d marks with %d", len(views), len(back))
	}
	for i, view := range views {
		back[i].Feed = ahead[i].Feed
		err = errors.Join(err, view.CatchUp(ctx, back[i]))
	}
	return err
}

// Work is [Turn] for a call that changes things, whose caller must know whether a failure came after that.
func Work(ctx context.Context, views []View, call func(ahead []Mark) ([]Mark, error)) error {
	answered := false
	err := Turn(ctx, views, func(ahead []Mark) ([]Mark, error) {
		back, err := call(ahead)
		answered = err == nil
		return back, err
	})
	if err != nil && answered {
		return fault.Unavailable.Errorf("the call ran in the sandbox, but its changes did not all come back: %w", err)
	}
	return err
}

// Feeds holds the open feeds of a guest. The zero value is ready.
type Feeds struct{ open sync.Map }

// Add makes feed known under a name that the host chose at random, until remove is called.
func (f *Feeds) Add(name string, feed Feed) (remove func()) {
	f.open.Store(name, &feed)
	return func() { f.open.CompareAndDelete(name, &feed) }
}

// Reach is the guest's step before a call.
func (f *Feeds) Reach(ctx context.Context, ahead []Mark) error {
	for _, mark := range ahead {
		feed, ok := f.open.Load(mark.Feed)
		if !ok {
			return fault.Unavailable.Errorf("the workspace's latest changes did not reach the sandbox, so nothing was run")
		}
		if err := (*feed.(*Feed)).Reach(ctx, mark.Seq); err != nil {
			return err
		}
	}
	return nil
}

// Flush is the guest's step after a call. It cannot fail, since the call has happened.
func (f *Feeds) Flush(ctx context.Context, ahead []Mark) []Mark {
	back := make([]Mark, len(ahead))
	for i, mark := range ahead {
		back[i].Lost = true
		if feed, ok := f.open.Load(mark.Feed); ok {
			seq, err := (*feed.(*Feed)).Flush(ctx)
			back[i] = Mark{Seq: seq, Lost: err != nil}
		}
	}
	return back
}

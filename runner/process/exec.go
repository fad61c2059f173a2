package process

import (
	"cmp"
	"context"
	"sync/atomic"

	"clawbridge/internal/order"
	"clawbridge/internal/wire"
)

// execute runs a command in a guest, under the ordering rule. The marks follow its ending.
var execute = wire.StreamMethod[executeRequest]("process.execute")

type executeRequest struct {
	Command Command
	Ahead   []order.Mark
}

// Handle is the guest's side of [InGuest].
func Handle(router *wire.Router, starter Starter, feeds *order.Feeds) {
	execute.Handle(router, func(ctx context.Context, request executeRequest, s *wire.Stream) error {
		var unreached error
		var call context.Context
		inTurn := starterFunc(func(ctx context.Context, cmd Command, stdio Stdio) (Process, error) {
			call = ctx
			if unreached = feeds.Reach(call, request.Ahead); unreached != nil {
				return nil, unreached
			}
			return starter.Start(ctx, cmd, stdio)
		})
		var back []order.Mark
		err := Serve(ctx, s, inTurn, request.Command, func(err error) error {
			if unreached == nil {
				back = feeds.Flush(call, request.Ahead)
			}
			s.Finishing()
			return err
		})
		if err = cmp.Or(unreached, err); err != nil {
			return err
		}
		return s.Send(back)
	})
}

type starterFunc func(context.Context, Command, Stdio) (Process, error)

func (f starterFunc) Start(ctx context.Context, cmd Command, stdio Stdio) (Process, error) {
	return f(ctx, cmd, stdio)
}

// InGuest starts commands across a connection. A command sees all that was written in the views
// before it, and they show all that it wrote when Wait returns.
type InGuest struct {
	Conn  wire.Conn
	Views []order.View
}

// Start implements [Starter].
func (g InGuest) Start(ctx context.Context, cmd Command, stdio Stdio) (Process, error) {
	p := &guestProcess{done: make(chan struct{})}
	started := make(chan struct{})
	var decided atomic.Bool // whether the command is sent, by whoever comes first
	go func() {
		defer close(p.done)
		var failure error // of the command, which does not spoil the turn
		err := order.Work(ctx, g.Views, func(ahead []order.Mark) (back []order.Mark, err error) {
			if decided.Swap(true) {
				return nil, context.Cause(ctx)
			}
			s, err := execute.Open(ctx, g.Conn, executeRequest{cmd, ahead})
			if err != nil {
				return nil, err
			}
			defer s.Close()
			p.Remote = Attach(s, stdio)
			close(started)
			if p.exit, failure = p.Remote.Wait(); p.Remote.err != nil {
				return nil, failure
			}
			err = s.Expect(&back)
			return back, err
		})
		if p.err = failure; failure == nil {
			p.err = err
		}
	}()
	select {
	case <-started:
	case <-p.done:
	case <-ctx.Done():
		// A view may go on with a large upload, and nobody has to wait for that.
		if !decided.Swap(true) {
			return nil, context.Cause(ctx)
		}
	}
	select {
	case <-started:
	case <-p.done:
		if p.Remote == nil {
			return nil, p.err
		}
	}
	return p, nil
}

type guestProcess struct {
	*Remote
	done chan struct{}
	exit Exit
	err  error
}

func (p *guestProcess) Wait() (Exit, error) {
	<-p.done
	return p.exit, p.err
}

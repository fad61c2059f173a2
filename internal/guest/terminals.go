package guest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"clawbridge/internal/wire"
	"clawbridge/runner/process"
)

// Some sandboxes forbid the guest to open a pty, while their SSH server gives one to each channel
// that asks. There the host offers to run such commands, and the guest takes it up, so that every
// service still sees an ordinary process. An offer is a stream: the guest acknowledges it, later
// sends one command, and from then on is the peer of [process.Serve].
var offerTerminal = wire.StreamMethod[wire.None]("terminal.offer")

const (
	maxLentTerminals = 12
	// offerPatience covers the round trip in which the host replaces an offer that was taken.
	offerPatience = 10 * time.Second
)

// LendTerminals has starter run, until ctx ends, the commands for which the guest can open no pty.
// It returns once the first offer stands.
func LendTerminals(ctx context.Context, conn wire.Conn, starter process.Starter) error {
	offer := func() (*wire.Stream, error) {
		s, err := offerTerminal.Open(ctx, conn, wire.None{})
		if err == nil {
			err = s.Expect(&wire.None{})
		}
		return s, err
	}
	s, err := offer()
	if err != nil {
		return err
	}
	go func() {
		lent := make(chan struct{}, maxLentTerminals)
		for ; err == nil; s, err = offer() {
			var cmd process.Command
			if s.Expect(&cmd) != nil {
				return
			}
			lent <- struct{}{}
			go func(s *wire.Stream) {
				defer func() { <-lent }()
				defer s.Close()
				ctx := s.Context(ctx)
				_ = process.Serve(ctx, s, starter, cmd, func(err error) error { return err }) // the guest reports
				<-ctx.Done()
			}(s)
		}
	}()
	return nil
}

// A borrower is a Starter that falls back on the host's offers.
type borrower struct {
	process.Starter

	mu      sync.Mutex
	offers  []*wire.Stream
	arrived chan struct{} // closed and replaced by each offer; nil if there has never been one
}

// hold keeps an offer open until either end closes it.
func (b *borrower) hold(ctx context.Context, _ wire.None, s *wire.Stream) error {
	b.mu.Lock()
	err := s.Send(wire.None{})
	if b.arrived != nil {
		close(b.arrived)
	}
	b.offers, b.arrived = append(b.offers, s), make(chan struct{})
	b.mu.Unlock()

	<-ctx.Done()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.offers = slices.DeleteFunc(b.offers, func(other *wire.Stream) bool { return other == s })
	return err
}

// take returns the newest offer, whose link is the likeliest to be up.
func (b *borrower) take(ctx context.Context) *wire.Stream {
	for timeout := time.After(offerPatience); ; {
		b.mu.Lock()
		arrived, last := b.arrived, len(b.offers)-1
		if last >= 0 {
			defer b.mu.Unlock()
			s := b.offers[last]
			b.offers = b.offers[:last]
			return s
		}
		if b.mu.Unlock(); arrived == nil {
			return nil
		}
		select {
		case <-arrived:
		case <-timeout:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

func (b *borrower) Start(ctx context.Context, cmd process.Command, stdio process.Stdio) (process.Process, error) {
	p, err := b.Starter.Start(ctx, cmd, stdio)
	if !errors.Is(err, process.ErrNoTerminal) {
		return p, err
	}
	s := b.take(ctx)
	if s == nil {
		return nil, err
	}
	if err := s.Send(cmd); err != nil {
		return nil, err
	}
	remote := process.Attach(s, stdio)
	keep := context.AfterFunc(ctx, func() { s.Abort(context.Cause(ctx)) })
	go func() {
		_, _ = remote.Wait() // the caller's own Wait reports
		keep()
		s.Close()
	}()
	return remote, nil
}

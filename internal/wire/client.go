package wire

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"clawbridge/internal/fault"
)

// A Dial returns a new link to a guest. ctx bounds the dialling only.
type Dial func(ctx context.Context) (io.ReadWriteCloser, error)

// A Client is the host's [Conn] to one guest. It connects on first use and mends a broken link
// unseen. When it cannot, its streams fail with [ErrLost], and the next Open starts afresh.
type Client struct {
	dial   Dial
	owner  [16]byte
	timing Timing

	mu       sync.Mutex
	current  *attempt // nil while there is no session
	hangUp   func()   // ends the latest session, and waits for that
	closed   bool
	sessions atomic.Uint64
}

// An attempt is one effort to get a link, and its outcome. Neither mux nor err means "ask again".
type attempt struct {
	settled chan struct{}
	mux     *Mux
	err     error
}

// errForgotten is the answer of a guest that has restarted.
var errForgotten = errors.New("the guest has restarted")

// NewClient dials nothing yet. A guest keeps one session for each owner, so the commands of a
// killed daemon end as soon as its successor connects.
func NewClient(dial Dial, owner string, timing Timing) *Client {
	digest := sha256.Sum256([]byte(owner))
	return &Client{dial: dial, owner: [16]byte(digest[:16]), timing: timing, hangUp: func() {}}
}

// Open implements [Conn]. It waits while the link is being mended, so that a call is lost only if
// it may have been sent.
func (c *Client) Open(ctx context.Context, method string) (*Stream, error) {
	mux, err := c.await(ctx)
	if err != nil {
		return nil, err
	}
	return mux.Open(ctx, method)
}

// Connect returns once there is a link.
func (c *Client) Connect(ctx context.Context) error {
	_, err := c.await(ctx)
	return err
}

// Session numbers the latest session. What was learnt in an earlier one may no longer hold.
func (c *Client) Session() uint64 { return c.sessions.Load() }

// Live reports whether there is a session, or an effort to start one.
func (c *Client) Live() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current != nil
}

// Disconnect ends the session, which cancels its handlers in the guest.
func (c *Client) Disconnect() {
	c.mu.Lock()
	hangUp := c.hangUp
	c.mu.Unlock()
	hangUp()
}

// Close is Disconnect for good.
func (c *Client) Close() error {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.Disconnect()
	return nil
}

// begin needs c.mu.
func (c *Client) begin() {
	ctx, cancel := context.WithCancel(context.Background())
	first, done := &attempt{settled: make(chan struct{})}, make(chan struct{})
	c.current = first
	c.hangUp = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		defer cancel()
		c.run(ctx, first)
	}()
}

func (c *Client) await(ctx context.Context) (*Mux, error) {
	for {
		c.mu.Lock()
		if c.closed {
			c.mu.Unlock()
			return nil, ErrLost
		}
		if c.current == nil {
			c.begin()
		}
		a := c.current
		c.mu.Unlock()
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-a.settled:
			if a.mux != nil || a.err != nil {
				return a.mux, a.err
			}
		}
	}
}

func (c *Client) publish(a *attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = a
}

// run is the life of one session.
func (c *Client) run(ctx context.Context, a *attempt) {
	s, greeting := newSession(c.timing), hello{Owner: c.owner}
	rand.Read(greeting.Session[:])
	l, err := c.connect(ctx, s, greeting)
	if err != nil {
		c.giveUp(a, err)
		return
	}
	mux := s.multiplex(Dialler, nil)
	defer mux.Close()
	c.sessions.Add(1)
	greeting.Resume = true
	for {
		a.mux = mux
		close(a.settled)
		select {
		case <-ctx.Done():
			c.publish(nil)
			return
		case <-l.broken:
		}
		a = &attempt{settled: make(chan struct{})}
		c.publish(a)
		if mux.idle() || s.ended() {
			c.giveUp(a, nil) // nothing to resume; whoever needs the guest next dials it
			return
		}
		if l, err = c.mend(ctx, s, greeting, l.cause); err != nil {
			mux.fail(err)
			if errors.Is(err, errForgotten) {
				err = nil
			}
			c.giveUp(a, err)
			return
		}
	}
}

func (c *Client) giveUp(a *attempt, err error) {
	if err != nil && fault.CodeOf(err) == "" {
		err = fault.Unavailable.Errorf("%w", err)
	}
	a.err = err
	c.publish(nil)
	close(a.settled)
}

func (c *Client) mend(ctx context.Context, s *session, greeting hello, cause error) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timing.Patience)
	defer cancel()
	for pause := c.timing.Patience / 400; ctx.Err() == nil; pause = min(2*pause, c.timing.Patience/10) {
		l, err := c.connect(ctx, s, greeting)
		switch {
		case err == nil, errors.Is(err, errForgotten):
			return l, err
		case errors.Is(err, ErrGone):
			return nil, fmt.Errorf("%w: %w", ErrLost, err)
		case ctx.Err() == nil:
			cause = err
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	err := fmt.Errorf("%w to the sandbox, and could not get it back in %v: %s", ErrLost, c.timing.Patience, cause.Error())
	return nil, fault.WithFix(err, "check the link; a command that was running has not been run again")
}

func (c *Client) connect(ctx context.Context, s *session, greeting hello) (l *link, err error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			conn.Close()
		}
	}()
	ctx, cancel := context.WithTimeoutCause(ctx, c.timing.Patience, fmt.Errorf("no answer in %v", c.timing.Patience))
	defer cancel()
	keep := context.AfterFunc(ctx, func() { conn.Close() })

	greeting.Received = s.detach()
	_ = writeGreeting(conn, greeting) // if the guest is not there, reading says why
	in := bufio.NewReaderSize(conn, linkReadBytes)
	var answer welcome
	err = readGreeting(in, &answer)
	if !keep() {
		err = context.Cause(ctx)
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil, fmt.Errorf("the guest did not start: %s", err.Error())
	case err != nil:
		return nil, fmt.Errorf("the guest did not start: %w", err)
	case !answer.Known:
		return nil, errForgotten
	}
	return s.attach(conn, in, answer.Received)
}

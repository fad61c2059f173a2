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
	"time"

	"clawbridge/internal/fault"
)

// A Dial returns a new link to a guest. ctx bounds the dialling only.
type Dial func(ctx context.Context) (io.ReadWriteCloser, error)

// A Client is the host's [Conn] to one guest. It connects on first use and mends a broken link
// unseen. When it cannot, its streams fail with [ErrLost], and the next Open starts afresh.
type Client struct {
	dial    Dial
	owner   [16]byte
	timing  Timing
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	current *attempt // nil while there is no session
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
	c := &Client{dial: dial, owner: [16]byte(digest[:16]), timing: timing}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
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

// Live reports whether there is a session, or an effort to start one.
func (c *Client) Live() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current != nil
}

// Close ends the session, which cancels its handlers in the guest.
func (c *Client) Close() error {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	c.running.Wait()
	return nil
}

func (c *Client) await(ctx context.Context) (*Mux, error) {
	for {
		c.mu.Lock()
		if c.ctx.Err() != nil {
			c.mu.Unlock()
			return nil, ErrLost
		}
		if c.current == nil {
			c.current = &attempt{settled: make(chan struct{})}
			first := c.current
			c.running.Go(func() { c.run(first) })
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
func (c *Client) run(a *attempt) {
	s, greeting := newSession(c.timing), hello{Owner: c.owner}
	rand.Read(greeting.Session[:])
	l, err := c.connect(c.ctx, s, greeting)
	if err != nil {
		c.giveUp(a, err)
		return
	}
	mux := NewMux(s, Dialler, nil)
	defer mux.Close()
	greeting.Resume = true
	for {
		a.mux = mux
		close(a.settled)
		select {
		case <-c.ctx.Done():
			return
		case <-l.broken:
		}
		a = &attempt{settled: make(chan struct{})}
		c.publish(a)
		if mux.idle() || s.ended() {
			c.giveUp(a, nil) // nothing to resume; whoever needs the guest next dials it
			return
		}
		if l, err = c.mend(s, greeting, l.cause); err != nil {
			s.fail(err)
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

func (c *Client) mend(s *session, greeting hello, cause error) (*link, error) {
	ctx, cancel := context.WithTimeout(c.ctx, c.timing.Patience)
	defer cancel()
	for pause := c.timing.Patience / 400; ctx.Err() == nil; pause = min(2*pause, c.timing.Patience/10) {
		l, err := c.connect(ctx, s, greeting)
		switch {
		case err == nil, errors.Is(err, errForgotten):
			return l, err
		case errors.Is(err, ErrGone):
			return nil, lost(err)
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
	in := bufio.NewReader(conn)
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

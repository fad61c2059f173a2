package daemon

import (
	"context"
	"sync"

	"clawbridge/internal/fault"
)

// uses knows which calls are in each sandbox, and keeps them apart from its removal.
type uses struct {
	mu    sync.Mutex
	byKey map[string]*use
}

type use struct {
	calls   map[*call]struct{}
	emptied chan struct{} // closed when the last call has left; nil unless a removal waits
	removed chan struct{} // closed when the removal is over; nil unless one is under way
}

// of needs u.mu.
func (u *uses) of(key string) *use {
	if u.byKey == nil {
		u.byKey = map[string]*use{}
	}
	if u.byKey[key] == nil {
		u.byKey[key] = &use{calls: map[*call]struct{}{}}
	}
	return u.byKey[key]
}

// await returns with u.mu held, once no removal is under way.
func (u *uses) await(ctx context.Context, key string) (*use, error) {
	for {
		u.mu.Lock()
		current := u.of(key)
		removed := current.removed
		if removed == nil {
			return current, nil
		}
		u.mu.Unlock()
		select {
		case <-removed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (u *uses) begin(ctx context.Context, key string, c *call) error {
	current, err := u.await(ctx, key)
	if err != nil {
		return err
	}
	defer u.mu.Unlock()
	current.calls[c] = struct{}{}
	return nil
}

func (u *uses) end(key string, c *call) {
	u.mu.Lock()
	defer u.mu.Unlock()
	current := u.byKey[key]
	if current == nil {
		return
	}
	delete(current.calls, c)
	if len(current.calls) == 0 && current.emptied != nil {
		close(current.emptied)
		current.emptied = nil
	}
	u.forgetIfIdle(key)
}

func (u *uses) forgetIfIdle(key string) {
	if current := u.byKey[key]; len(current.calls) == 0 && current.removed == nil {
		delete(u.byKey, key)
	}
}

func (u *uses) count(key string) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	if current := u.byKey[key]; current != nil {
		return len(current.calls)
	}
	return 0
}

const errInUse fault.Code = "in use"

// exclusively runs remove with no call in the sandbox and new ones waiting. Calls that are there are
// cancelled if evict is set; otherwise the result is errInUse.
func (u *uses) exclusively(ctx context.Context, key string, evict bool, remove func() error) error {
	current, err := u.await(ctx, key)
	if err != nil {
		return err
	}
	if len(current.calls) > 0 && !evict {
		u.mu.Unlock()
		return errInUse
	}
	removed, emptied := make(chan struct{}), make(chan struct{})
	if current.removed = removed; len(current.calls) == 0 {
		close(emptied)
	} else {
		current.emptied = emptied
	}
	for c := range current.calls {
		c.cancel(fault.Unavailable.Errorf("the sandbox is being recreated"))
	}
	u.mu.Unlock()

	defer u.reopen(key)
	select {
	case <-emptied:
		return remove()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ifIdle is exclusively without any waiting: it does nothing to a sandbox that is in any use.
func (u *uses) ifIdle(key string, work func()) {
	u.mu.Lock()
	idle := u.byKey[key] == nil
	if idle {
		u.of(key).removed = make(chan struct{})
		defer u.reopen(key)
	}
	if u.mu.Unlock(); idle {
		work()
	}
}

func (u *uses) reopen(key string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	current := u.byKey[key]
	close(current.removed)
	current.removed, current.emptied = nil, nil
	u.forgetIfIdle(key)
}

package wire

import "context"

// Context returns a child of parent that ends with the stream, as a handler's own does.
func (s *Stream) Context(parent context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	s.mux.mu.Lock()
	defer s.mux.mu.Unlock()
	if s.err != nil {
		cancel(s.err)
	}
	earlier := s.onEnd
	s.onEnd = func(err error) {
		earlier(err)
		cancel(err)
	}
	return ctx
}

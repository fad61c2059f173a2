// Package wire carries calls between the CLI, the daemon and the guest, in three layers.
//
// A [Method] or [StreamMethod] is a typed call, declared beside the logic that uses it. Each call is
// one [Stream] of a [Mux]: opening one costs no round trip, each has its own window, and closing one
// cancels its handler. Between daemon and guest the Mux runs on a session, a byte stream that
// outlives the links that carry it: what was not acknowledged is sent again after a reconnect. So a
// request runs once and output resumes at the byte where it stopped, with no help from any feature.
//
// Both ends are the same build, so nothing is negotiated. The host trusts no guest: every length is
// bounded, and a Mux without a [Router] refuses streams that the peer opens.
package wire

import (
	"context"
	"fmt"
)

// A Conn opens streams to one peer. It is safe for concurrent use.
type Conn interface {
	// Open starts a call of the named method, which the peer hears of with the first write. The
	// stream ends with ctx.
	Open(ctx context.Context, method string) (*Stream, error)
}

// A Router holds the handlers of one end. Fill it before serving. The zero value is ready.
type Router struct {
	handlers map[string]func(context.Context, *Stream) error
}

func (r *Router) serve(ctx context.Context, method string, s *Stream) error {
	handler, ok := r.handlers[method]
	if !ok {
		return fmt.Errorf("no such method: %q", method)
	}
	return handler(ctx, s)
}

// A StreamMethod is a call that stays open in both directions after its request.
type StreamMethod[Request any] string

// Open sends the request and waits for no answer. The caller closes the stream.
func (m StreamMethod[Request]) Open(ctx context.Context, conn Conn, request Request) (*Stream, error) {
	s, err := conn.Open(ctx, string(m))
	if err != nil {
		return nil, err
	}
	if err := s.Send(request); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Handle serves each call in a goroutine of its own. The handler's ctx ends when the peer closes
// the stream or is lost. What the handler returns ends the peer's reading, nil as io.EOF.
func (m StreamMethod[Request]) Handle(r *Router, handler func(context.Context, Request, *Stream) error) {
	if r.handlers == nil {
		r.handlers = map[string]func(context.Context, *Stream) error{}
	}
	if _, taken := r.handlers[string(m)]; taken {
		panic("wire: two handlers for " + string(m))
	}
	r.handlers[string(m)] = func(ctx context.Context, s *Stream) error {
		var request Request
		if err := s.Recv(&request); err != nil {
			return err
		}
		return handler(ctx, request, s)
	}
}

// A Method is a call with one request and one response.
type Method[Request, Response any] string

// Call takes one round trip.
func (m Method[Request, Response]) Call(ctx context.Context, conn Conn, request Request) (Response, error) {
	var response Response
	s, err := StreamMethod[Request](m).Open(ctx, conn, request)
	if err != nil {
		return response, err
	}
	defer s.Close()
	err = s.Expect(&response)
	return response, err
}

// Handle is as [StreamMethod.Handle].
func (m Method[Request, Response]) Handle(r *Router, handler func(context.Context, Request) (Response, error)) {
	StreamMethod[Request](m).Handle(r, func(ctx context.Context, request Request, s *Stream) error {
		response, err := handler(ctx, request)
		if err != nil {
			return err
		}
		s.Finishing()
		return s.Send(response)
	})
}

// None is the request or response of a method that has nothing to say.
type None struct{}

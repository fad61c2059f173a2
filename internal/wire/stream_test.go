package wire

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"
)

func TestALateAbortKeepsWhatThePeerSent(t *testing.T) {
	router := &Router{}
	Method[None, string]("answer").Handle(router, func(context.Context, None) (string, error) { return "whole", nil })
	conn := Pipe(router)
	defer conn.Close()
	s, err := StreamMethod[None]("answer").Open(t.Context(), conn, None{})
	if err != nil {
		t.Fatal(err)
	}
	<-s.Context(t.Context()).Done()
	s.Abort(errors.New("too late"))
	var got string
	if err := s.Expect(&got); err != nil || got != "whole" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAWidenedStreamTakesMoreAheadOfItsReader(t *testing.T) {
	router, flood := &Router{}, StreamMethod[None]("flood")
	flood.Handle(router, func(_ context.Context, _ None, s *Stream) error {
		_, err := s.Write(make([]byte, wideWindowBytes))
		return err
	})
	conn := Pipe(router)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	s, err := flood.Open(ctx, conn, None{})
	if err != nil {
		t.Fatal(err)
	}
	s.Widen()
	<-s.Context(ctx).Done()
	if n, err := io.Copy(io.Discard, s); err != nil || n != wideWindowBytes {
		t.Errorf("got %d bytes, %v", n, err)
	}
}

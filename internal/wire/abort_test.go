package wire

import (
	"context"
	"errors"
	"testing"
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

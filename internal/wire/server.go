package wire

import (
	"bufio"
	"errors"
	"io"
	"sync"
	"time"
)

// A Server is the guest's end of its sessions.
type Server struct {
	router *Router
	timing Timing

	mu      sync.Mutex
	byOwner map[[16]byte]*served
}

type served struct {
	id      [16]byte
	session *session
	mux     *Mux

	joining sync.Mutex // one link at a time takes over
	links   int        // guarded by joining
}

// NewServer returns a Server that answers with router's handlers.
func NewServer(router *Router, timing Timing) *Server {
	return &Server{router: router, timing: timing, byOwner: map[[16]byte]*served{}}
}

// Serve runs one link from a [Client] until it breaks. Its session lingers after that.
func (srv *Server) Serve(conn io.ReadWriteCloser) error {
	defer conn.Close()
	deadline := time.AfterFunc(srv.timing.Linger, func() { conn.Close() })
	defer deadline.Stop()
	in := bufio.NewReaderSize(conn, linkReadBytes)
	var greeting hello
	if err := readGreeting(in, &greeting); err != nil {
		return err
	}
	sv := srv.find(greeting)
	if sv == nil {
		return writeGreeting(conn, welcome{})
	}

	sv.joining.Lock()
	sv.links++
	mine := sv.links
	var l *link
	err := writeGreeting(conn, welcome{Known: true, Received: sv.session.detach()})
	if err == nil {
		l, err = sv.session.attach(conn, in, greeting.Received)
	}
	sv.joining.Unlock()

	if err == nil {
		deadline.Stop()
		<-l.broken
	}
	time.AfterFunc(srv.timing.Linger, func() {
		sv.joining.Lock()
		defer sv.joining.Unlock()
		if sv.links == mine {
			sv.session.fail(errors.New("the host did not come back"))
		}
	})
	return err
}

func (srv *Server) find(greeting hello) *served {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	last := srv.byOwner[greeting.Owner]
	if greeting.Resume {
		if last == nil || last.id != greeting.Session || last.session.ended() {
			return nil
		}
		return last
	}
	if last != nil {
		last.session.fail(errors.New("the host started a new session"))
	}
	sv := &served{id: greeting.Session, session: newSession(srv.timing)}
	sv.mux = sv.session.multiplex(Listener, srv.router)
	srv.byOwner[greeting.Owner] = sv
	go func() {
		<-sv.mux.Done()
		srv.mu.Lock()
		defer srv.mu.Unlock()
		if srv.byOwner[greeting.Owner] == sv {
			delete(srv.byOwner, greeting.Owner)
		}
	}()
	return sv
}

// Idle reports whether no session is open or lingering.
func (srv *Server) Idle() bool {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return len(srv.byOwner) == 0
}

// Close ends every session, and waits for its handlers.
func (srv *Server) Close() error {
	srv.mu.Lock()
	var open []*Mux
	for _, sv := range srv.byOwner {
		open = append(open, sv.mux)
	}
	srv.mu.Unlock()
	for _, mux := range open {
		mux.Close()
		<-mux.Done()
	}
	return nil
}

package process

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"clawbridge/internal/wire"
)

// A process crosses a stream in the same way between CLI and daemon as between daemon and guest.
// Towards it go raw input, and signals as urgent messages. From it come chunks of output, each after
// four bytes that hold its channel and size, and last an ending.
const (
	channelStdout = 1 + iota
	channelStderr
	channelEnding

	chunkHeaderBytes = 4
	// maxChunkBytes makes a chunk with its header fill a frame.
	maxChunkBytes = 64<<10 - chunkHeaderBytes
)

type control struct {
	Signal string    `cbor:",omitempty"`
	Resize *Terminal `cbor:",omitempty"`
}

type ending struct {
	Exit  Exit
	Error *wire.Error `cbor:",omitempty"`
}

// Serve runs cmd for the peer that called [Attach]. Just before the peer learns of the exit, or that
// cmd did not start, settle runs with that error and may replace it. The stream is free for further
// messages afterwards.
func Serve(ctx context.Context, s *wire.Stream, starter Starter, cmd Command, settle func(error) error) error {
	ctx, callOff := context.WithCancelCause(ctx)
	defer callOff(nil)
	started := make(chan Process, 1)
	go obey(s, started, callOff)
	stdio := Stdio{Stdin: s, Stdout: chunkWriter{s, channelStdout}, Stderr: chunkWriter{s, channelStderr}}
	if cmd.MergeOutput {
		stdio.Stderr = stdio.Stdout
	}
	var exit Exit
	p, err := starter.Start(ctx, cmd, stdio)
	if err == nil {
		started <- p
		exit, err = p.Wait()
	} else if errors.Is(context.Cause(ctx), ErrInterrupted) {
		err = context.Cause(ctx)
	}
	close(started)
	err = settle(err)
	if _, err := s.Write([]byte{channelEnding, 0, 0, 0}); err != nil {
		return err
	}
	return s.Send(ending{exit, wire.ErrorOf(err)})
}

// startPatience is how long a signal waits for its command to start, before it calls the start off.
const startPatience = 500 * time.Millisecond

// obey carries out the peer's orders. A start can take long, as behind a large upload, and a
// command that was interrupted meanwhile must not run after all.
func obey(s *wire.Stream, started <-chan Process, callOff context.CancelCauseFunc) {
	var p Process
	for {
		var order control
		if s.RecvUrgent(&order) != nil {
			return
		}
		if p == nil {
			var overdue <-chan time.Time
			if Interrupts(order.Signal) {
				overdue = time.After(startPatience)
			}
			select {
			case p = <-started:
			case <-overdue:
				callOff(ErrInterrupted.Errorf("%s came before the command had started", order.Signal))
			}
			if p == nil {
				return
			}
		}
		// Nobody waits for an answer, and a process that has ended needs neither.
		if order.Resize != nil {
			_ = p.Resize(*order.Resize)
		} else {
			_ = p.Signal(order.Signal)
		}
	}
}

type chunkWriter struct {
	stream  *wire.Stream
	channel uint32
}

var framedChunks = sync.Pool{New: func() any { return new([chunkHeaderBytes + maxChunkBytes]byte) }}

func (w chunkWriter) Write(data []byte) (int, error) {
	buf := framedChunks.Get().(*[chunkHeaderBytes + maxChunkBytes]byte)
	defer framedChunks.Put(buf)
	for written := 0; written < len(data); {
		n := copy(buf[chunkHeaderBytes:], data[written:])
		binary.BigEndian.PutUint32(buf[:], w.channel<<24|uint32(n))
		if _, err := w.stream.Write(buf[:chunkHeaderBytes+n]); err != nil {
			return written, err
		}
		written += n
	}
	return len(data), nil
}

// A Remote is a [Process] at the other end of a stream. Closing the stream kills it.
type Remote struct {
	stream *wire.Stream
	done   chan struct{}
	ended  *ending // nil if the stream failed first
	err    error
}

// Attach connects stdio to the process that the peer runs with [Serve].
func Attach(s *wire.Stream, stdio Stdio) *Remote {
	r := &Remote{stream: s, done: make(chan struct{})}
	go func() {
		if stdio.Stdin != nil {
			// Input that fails ends the command, which must not take part of it for the whole.
			if _, err := io.Copy(ignoreFailure{s}, stdio.Stdin); err != nil && !errors.Is(err, errUnread) {
				r.stream.Abort(fmt.Errorf("reading input: %w", err))
			}
		}
		_ = s.CloseWrite() // the command may have ended
	}()
	go func() {
		defer close(r.done)
		if r.err = r.receive(stdio); r.err != nil {
			s.Close()
		}
	}()
	return r
}

var errUnread = errors.New("the command takes no more input")

// ignoreFailure tells a failed write from a failed read in io.Copy.
type ignoreFailure struct{ io.Writer }

func (w ignoreFailure) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data)
	if err != nil {
		err = errUnread
	}
	return n, err
}

func (r *Remote) receive(stdio Stdio) error {
	buf := chunks.Get().(*[maxChunkBytes]byte)
	defer chunks.Put(buf)
	for {
		if err := r.fill(buf[:chunkHeaderBytes]); err != nil {
			return err
		}
		channel, size := buf[0], binary.BigEndian.Uint32(buf[:])&(1<<24-1)
		to := stdio.Stdout
		switch {
		case channel == channelEnding:
			return r.receiveEnding()
		case channel == channelStderr:
			to = stdio.Stderr
		case channel != channelStdout:
			return fmt.Errorf("output on unknown channel %d", channel)
		}
		if size > maxChunkBytes {
			return fmt.Errorf("an output chunk of %d bytes is over the limit", size)
		}
		if err := r.fill(buf[:size]); err != nil {
			return err
		}
		if to != nil {
			if _, err := to.Write(buf[:size]); err != nil {
				return err
			}
		}
	}
}

func (r *Remote) fill(buf []byte) error {
	_, err := io.ReadFull(r.stream, buf)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (r *Remote) receiveEnding() error {
	var end ending
	if err := r.stream.Expect(&end); err != nil {
		return err
	}
	if end.Exit.Code < 0 || end.Exit.Code > 255 {
		return fmt.Errorf("impossible exit code %d", end.Exit.Code)
	}
	r.ended = &end
	return nil
}

// Signal implements [Process].
func (r *Remote) Signal(name string) error { return r.stream.SendUrgent(control{Signal: name}) }

// Resize implements [Process].
func (r *Remote) Resize(size Terminal) error { return r.stream.SendUrgent(control{Resize: &size}) }

// Wait implements [Process].
func (r *Remote) Wait() (Exit, error) {
	if <-r.done; r.err != nil {
		return Exit{}, r.err
	}
	return r.ended.Exit, r.ended.Error.Err()
}

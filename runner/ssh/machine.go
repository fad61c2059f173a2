package ssh

import (
	"context"
	"io"
	"time"

	"clawbridge/internal/fault"
	"clawbridge/runner"
	"clawbridge/runner/ssh/bootstrap"
	"clawbridge/runner/ssh/client"
)

// unclaimed is how long the stream that Open made waits for the first Dial.
const unclaimed = 30 * time.Second

// Options say how a host is used.
type Options struct {
	Name  string // for messages
	Plain bool   // never try the guest
	Guest bootstrap.Options
}

// A Machine is an account on an SSH server.
type Machine struct {
	host    client.Host
	options Options
	first   chan io.ReadWriteCloser
}

// Open logs in and starts the guest while caller is there to be asked and told.
func Open(ctx context.Context, host client.Host, options Options, caller runner.Caller) (*Machine, error) {
	m := &Machine{host: host, options: options, first: make(chan io.ReadWriteCloser, 1)}
	stream, err := m.dial(ctx, caller.AskSecret, func(sent, total int64) { caller.Progress("sending the guest", sent, total) })
	if err != nil {
		return nil, err
	}
	m.first <- stream
	time.AfterFunc(unclaimed, func() {
		select {
		case stream := <-m.first:
			stream.Close()
		default:
		}
	})
	return m, nil
}

// Dial implements [runner.Machine].
func (m *Machine) Dial(ctx context.Context) (io.ReadWriteCloser, error) {
	select {
	case stream := <-m.first:
		return stream, nil
	default:
		return m.dial(ctx, nil, nil)
	}
}

func (m *Machine) dial(ctx context.Context, ask client.Ask, progress func(sent, total int64)) (io.ReadWriteCloser, error) {
	conn, err := m.host.Connect(ctx, ask)
	if err != nil {
		return nil, err
	}
	options := m.options.Guest
	options.Progress = progress
	stream, err := bootstrap.Attach(ctx, options, func(script string) (io.ReadWriteCloser, error) {
		channel, err := conn.Start(ctx, client.Request{Script: script})
		if err != nil {
			return nil, err
		}
		return client.NewStream(channel), nil
	})
	if err != nil {
		conn.Close()
		return nil, fault.Unavailable.Errorf("start the guest on %s: %w", m.options.Name, err)
	}
	return link{stream, conn}, nil
}

// A link is a stream that owns its connection.
type link struct {
	io.ReadWriter
	io.Closer
}

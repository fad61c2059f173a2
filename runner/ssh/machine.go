package ssh

import (
	"context"
	"errors"
	"io"
	"time"

	"clawbridge/internal/fault"
	"clawbridge/internal/guest"
	"clawbridge/internal/wire"
	"clawbridge/policy"
	"clawbridge/runner"
	"clawbridge/runner/ssh/bootstrap"
	"clawbridge/runner/ssh/client"
	"clawbridge/runner/ssh/plain"
)

// unclaimed is how long the stream that Open made waits for the first Dial.
const unclaimed = 30 * time.Second

// Options adapt a [Machine] to a kind of server.
type Options struct {
	Guest bootstrap.Options
	// LendTerminals is for a server that gives a pty to a channel, but lets the guest open none.
	LendTerminals bool
}

// A Machine is an account on an SSH server.
type Machine struct {
	Options
	host  client.Host
	name  string
	owner string
	plain bool // settled by Open
	first chan io.ReadWriteCloser
}

// Open logs in and starts the guest, or else plain mode, while caller is there to be asked and told.
func Open(ctx context.Context, spec *policy.Spec, host client.Host, options Options, caller runner.Caller) (*Machine, error) {
	m := &Machine{Options: options, host: host, name: nameOf(spec), owner: spec.StateDir, plain: spec.Plain, first: make(chan io.ReadWriteCloser, 1)}
	conn, err := host.Connect(ctx, caller.AskSecret)
	if err != nil {
		return nil, err
	}
	stream, err := m.attach(ctx, conn, func(sent, total int64) { caller.Progress("sending the guest", sent, total) })
	unfit := ""
	if errors.Is(err, bootstrap.ErrUnfit) {
		m.plain, unfit = true, err.Error()
		stream, err = m.attach(ctx, conn, nil)
	}
	if err != nil {
		conn.Close()
		return nil, m.failed(err)
	}
	if !spec.Plain && remember(spec, unfit) && unfit != "" {
		caller.Notice("the guest cannot run on " + m.name + " (" + unfit + "); using plain mode over SFTP, which is slower")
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
	}
	conn, err := m.host.Connect(ctx, nil)
	if err != nil {
		return nil, err
	}
	stream, err := m.attach(ctx, conn, nil)
	if err == nil {
		return stream, nil
	}
	conn.Close()
	if errors.Is(err, bootstrap.ErrUnfit) { // only Open changes the mode
		return nil, fault.Unavailable.Errorf("%w: the guest can no longer run on %s: %w", wire.ErrGone, m.name, err)
	}
	return nil, m.failed(err)
}

func (m *Machine) failed(err error) error {
	if m.plain {
		return fault.Unavailable.Errorf("start plain mode on %s: %w", m.name, err)
	}
	if fault.FixOf(err) == "" {
		err = fault.WithFix(err, "check that ssh can run sh there, and that no login script exits, reads its input or starts another program")
	}
	return fault.Unavailable.Errorf("start the guest on %s: %w", m.name, err)
}

// attach returns a stream that owns conn.
func (m *Machine) attach(ctx context.Context, conn client.Conn, progress func(sent, total int64)) (io.ReadWriteCloser, error) {
	if m.plain {
		return plain.Attach(ctx, m.host, conn)
	}
	stream, err := m.startGuest(ctx, conn, progress)
	if err != nil {
		return nil, err
	}
	if !m.LendTerminals {
		return link{stream, conn.Close}, nil
	}
	stop, err := m.lendTerminals(ctx, conn)
	return link{stream, stop}, err
}

func (m *Machine) startGuest(ctx context.Context, conn client.Conn, progress func(sent, total int64)) (io.ReadWriteCloser, error) {
	options := m.Guest
	options.Progress = progress
	return bootstrap.Attach(ctx, options, func(script string) (io.ReadWriteCloser, error) {
		channel, err := conn.Start(ctx, client.Request{Script: script})
		if err != nil {
			return nil, err
		}
		return client.NewStream(channel), nil
	})
}

// lendTerminals makes its offers over a second stream to the same guest. They last as long as conn,
// which stop closes.
func (m *Machine) lendTerminals(ctx context.Context, conn client.Conn) (stop func() error, err error) {
	life, end := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, end)()
	side := wire.NewClient(func(ctx context.Context) (io.ReadWriteCloser, error) {
		return m.startGuest(ctx, conn, nil)
	}, "terminals\x00"+m.owner, wire.DefaultTiming)
	context.AfterFunc(life, func() { side.Close() })
	go side.Connect(life) //nolint:errcheck // only a head start; the first offer reports

	starter, err := plain.NewStarter(ctx, m.host, conn, 0)
	if err == nil {
		err = guest.LendTerminals(life, side, starter)
	}
	if err != nil {
		end()
		return nil, err
	}
	return func() error {
		defer end()
		return starter.Close()
	}, nil
}

// A link is a stream that is closed with its whole connection.
type link struct {
	io.ReadWriter
	close func() error
}

func (l link) Close() error { return l.close() }

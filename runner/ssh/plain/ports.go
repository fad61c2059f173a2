package plain

import (
	"context"
	"io"

	"clawbridge/runner/forward"
	"clawbridge/runner/ssh/client"
)

// ports are the server's, reached as `ssh -L` does. This process's own loopback is the host's.
type ports struct{ pool *pool }

func (p ports) Dial(ctx context.Context, port uint16) (forward.Conn, error) {
	channel, err := p.pool.start(ctx, client.Request{Port: port})
	if err != nil {
		return nil, err
	}
	go io.Copy(io.Discard, channel.Stderr()) //nolint:errcheck // it ends with the channel
	return channel, nil
}

package serve

import (
	"context"
	"errors"
	"io"
	"sync"
	"syscall"
	"time"

	"clawbridge/fsbridge"
	"clawbridge/fsbridge/mount/protocol"
	"clawbridge/internal/wire"
)

var buffers = sync.Pool{New: func() any { return new([protocol.MaxReadBytes]byte) }}

type readResult struct {
	reply  protocol.ReadReply
	buffer *[protocol.MaxReadBytes]byte
}

// read answers requests in order. Where reading is slow, it works on many at once.
func (s *session) read(ctx context.Context, stream *wire.Stream) error {
	ahead := inFlight
	if s.watcher != nil {
		ahead = 2
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan chan readResult, ahead)
	go func() {
		defer close(results)
		for {
			var requests []protocol.ReadRequest
			if stream.Recv(&requests) != nil {
				return
			}
			for _, request := range requests {
				result := make(chan readResult, 1)
				select {
				case results <- result:
					go func() { result <- s.readOne(ctx, request) }()
				case <-ctx.Done():
					return
				}
			}
		}
	}()
	for next := range results {
		result := <-next
		err := stream.Send(result.reply)
		if err == nil {
			_, err = stream.Write(result.buffer[:result.reply.Size])
		}
		buffers.Put(result.buffer)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) readOne(ctx context.Context, request protocol.ReadRequest) readResult {
	buffer := buffers.Get().(*[protocol.MaxReadBytes]byte)
	reply, err := s.readInto(ctx, request, buffer[:max(0, min(request.Size, len(buffer)))])
	if err != nil {
		reply = protocol.ReadReply{Err: wire.ErrorOf(err)}
	}
	return readResult{reply, buffer}
}

func (s *session) readInto(ctx context.Context, request protocol.ReadRequest, buffer []byte) (reply protocol.ReadReply, err error) {
	if err := s.Reach(ctx, request.After); err != nil {
		return reply, err
	}
	var file fsbridge.File
	if held := s.handles.find(request.Handle, 0, 0); held != nil {
		file, reply.Held = held, true
	} else {
		if request.Path == fsbridge.Root {
			return reply, syscall.ESTALE
		}
		if file, err = s.tree.Open(ctx, request.Path, fsbridge.Read, 0); err != nil {
			return reply, err
		}
		defer func() {
			if reply.Held = err == nil && request.Keep && reply.Info.Size > int64(reply.Size); reply.Held {
				s.handles.add(request.Handle, file, fsbridge.Read)
			} else {
				file.Close()
			}
		}()
	}
	start := time.Now()
	if reply.Size, err = file.ReadAt(ctx, buffer, request.Offset); err != nil && !errors.Is(err, io.EOF) {
		return reply, err
	}
	reply.Info, err = file.Stat(ctx)
	reply.Settled = settled(reply.Info, start)
	return reply, err
}

// settled reports whether a change after the given moment would give the file a new change time.
// File systems take that time from a coarse clock, and some keep only whole seconds.
func settled(info fsbridge.Info, at time.Time) bool {
	margin := 50 * time.Millisecond
	if info.ChangeTime%int64(time.Second) == 0 {
		margin = 3 * time.Second
	}
	return info.ChangeTime != 0 && at.Sub(time.Unix(0, info.ChangeTime)) > margin
}

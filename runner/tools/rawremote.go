package tools

import (
	"context"
	"io"

	"clawbridge/internal/fault"
	"clawbridge/internal/order"
	"clawbridge/internal/wire"
)

// A file may be larger than a message, so each of the two messages of a raw call is followed by its
// data: see [SendData].
type rawRequest struct {
	Settings Settings
	Call     RawCall
	Ahead    []order.Mark
}

type rawResponse struct {
	Result RawResult
	Error  *wire.Error
	Back   []order.Mark
}

const rawMethod = wire.StreamMethod[rawRequest]("tools.raw")

// SendData sends the Data of a [RawCall] or a [RawResult], which their messages leave out.
func SendData(s *wire.Stream, data []byte) error {
	if err := s.Send(uint64(len(data))); err != nil || len(data) == 0 {
		return err
	}
	_, err := s.Write(data)
	return err
}

// ReceiveData is the other end of [SendData].
func ReceiveData(s *wire.Stream) ([]byte, error) {
	var size uint64
	if err := s.Expect(&size); err != nil {
		return nil, err
	}
	if size > MaxRawBytes {
		return nil, ErrInvalidArgs.Errorf("a file of %d bytes is over the limit of %d MiB", size, MaxRawBytes>>20)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(s, data)
	return data, err
}

// ServeRaw answers [Remote.Raw] with box, under the ordering rule.
func ServeRaw(router *wire.Router, box *Toolbox, feeds *order.Feeds) {
	rawMethod.Handle(router, func(ctx context.Context, request rawRequest, s *wire.Stream) (err error) {
		if request.Call.Data, err = ReceiveData(s); err != nil {
			return err
		}
		if err := feeds.Reach(ctx, request.Ahead); err != nil {
			return err
		}
		result, err := box.Session(request.Settings).Raw(ctx, request.Call)
		if err := s.Send(rawResponse{result, wire.ErrorOf(err), feeds.Flush(ctx, request.Ahead)}); err != nil {
			return err
		}
		return SendData(s, result.Data)
	})
}

// Raw is [Session.Raw] in one round trip.
func (r Remote) Raw(ctx context.Context, settings Settings, call RawCall) (RawResult, error) {
	var response rawResponse
	err := order.Work(ctx, r.Views, func(ahead []order.Mark) ([]order.Mark, error) {
		s, err := rawMethod.Open(ctx, r.Conn, rawRequest{settings, call, ahead})
		if err != nil {
			return nil, err
		}
		defer s.Close()
		_ = SendData(s, call.Data) // the answer says why the peer stopped reading
		if err = s.Expect(&response); err == nil {
			response.Result.Data, err = ReceiveData(s)
		}
		return response.Back, err
	})
	result := response.Result
	switch {
	case err != nil:
		return RawResult{}, err
	case response.Error != nil:
		return RawResult{}, response.Error.Err()
	case len(result.Entries) > maxRawEntries || int64(len(result.Data)) > valueOr(call.MaxBytes, MaxRawBytes) ||
		result.Info != nil && result.Info.Check() != nil:
		return RawResult{}, fault.Unavailable.Errorf("the sandbox's answer is out of bounds")
	}
	return result, nil
}

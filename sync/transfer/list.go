package transfer

import (
	"errors"

	"clawbridge/internal/wire"
	"clawbridge/sync/internal/heap"
	"clawbridge/sync/tree"
)

// Weighed is a list's element, which knows about how many bytes it takes.
type Weighed interface{ Weight() int }

const (
	partWeight = 1 << 20
	// leastWeight holds a list of empty elements to as many as a tree may have.
	leastWeight = 160
)

// SendList sends a list of any length as several messages and an empty one.
func SendList[T Weighed](s *wire.Stream, list []T) error {
	for len(list) > 0 {
		n := 0
		for weight := 0; n < len(list) && weight < partWeight; n++ {
			weight += list[n].Weight() + 32
		}
		if err := s.Send(list[:n]); err != nil {
			return err
		}
		list = list[n:]
	}
	return s.Send(list)
}

// RecvList reads what SendList sent.
func RecvList[T Weighed](s *wire.Stream) ([]T, error) {
	var list []T
	for weight := 0; weight <= tree.MaxWeight; {
		var part []T
		if err := s.Expect(&part); err != nil || len(part) == 0 {
			return list, err
		}
		for _, element := range part {
			weight += max(element.Weight(), leastWeight) + 32
		}
		list = append(list, part...)
		heap.Expect(len(list))
	}
	return nil, tree.ErrTooLarge
}

var errProtocol = errors.New("the other side sent file contents that were not asked for")

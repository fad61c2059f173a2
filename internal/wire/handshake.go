package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// marker opens what each end sends, since a login script may print first.
const marker = "\x00clawbridge\x01"

const maxLoginNoise = 1 << 20

// missedKeepalives is how many silent intervals break a link.
const missedKeepalives = 3

// Timing says how long the ends of a session wait for each other.
type Timing struct {
	Keepalive time.Duration
	// Patience is how long the host redials a broken link before its streams fail.
	Patience time.Duration
	// Linger is how long the guest keeps a session without a link. It must outlast the host's
	// noticing and its Patience.
	Linger time.Duration
}

// DefaultTiming fails a call 20 s after a cut, and at most 36 s after a link falls silent.
var DefaultTiming = Timing{Keepalive: 4 * time.Second, Patience: 20 * time.Second, Linger: 45 * time.Second}

// A hello opens a link, from the host.
type hello struct {
	Owner    [16]byte // a new session ends the owner's last
	Session  [16]byte
	Resume   bool
	Received uint64
}

// A welcome answers it.
type welcome struct {
	Known    bool // false: the session to resume is not here
	Received uint64
}

func writeGreeting(w io.Writer, greeting any) error {
	_, err := w.Write(must(binary.Append([]byte(marker), binary.BigEndian, greeting)))
	return err
}

func readGreeting(in *bufio.Reader, greeting any) error {
	var seen []byte
	for !bytes.HasSuffix(seen, []byte(marker)) {
		b, err := in.ReadByte()
		if err == nil && len(seen) > maxLoginNoise {
			err = errors.New("over 1 MiB of output before its greeting")
		}
		if err != nil {
			if noise := strings.TrimSpace(string(seen[max(len(seen)-300, 0):])); noise != "" {
				return fmt.Errorf("%w, after printing %q", err, noise)
			}
			return err
		}
		seen = append(seen, b)
	}
	return binary.Read(in, binary.BigEndian, greeting)
}

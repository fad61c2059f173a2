package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
)

const (
	headerBytes    = 28
	maxPacketBytes = 1 << 20
	// farewell, as a packet's size, ends the session.
	farewell = math.MaxUint32
	// packerGone, as a packet's size, ends the zstd stream. A later packet may start another.
	packerGone = math.MaxUint32 - 1

	// linkReadBytes is large because an SSH channel answers reads with window updates.
	linkReadBytes = 512 << 10

	minCompressBytes = 256
	compressWindow   = 8 << 20
	// A zstd stream costs its two ends 24 MB. So it starts only once bulkBytes are on their way, and
	// ends after restKeepalives intervals without that many.
	bulkBytes      = 32 << 10
	restKeepalives = 8
)

// A header opens each packet.
type header struct {
	Size    uint32 // of the data
	Packed  uint32 // of the data as it is sent, if compressed; else 0
	Ack     uint64 // session bytes received, over all links
	WireAck uint32 // bytes received on this link, as sent; wraps
	Probe   uint32 // if not 0, answer at once and echo it
	Echo    uint32
}

func (h header) wireSize() uint32 {
	if h.Packed != 0 {
		return h.Packed
	}
	return h.Size
}

func (h header) put(b []byte) {
	be := binary.BigEndian
	be.PutUint32(b, h.Size)
	be.PutUint32(b[4:], h.Packed)
	be.PutUint64(b[8:], h.Ack)
	be.PutUint32(b[16:], h.WireAck)
	be.PutUint32(b[20:], h.Probe)
	be.PutUint32(b[24:], h.Echo)
}

func parseHeader(b []byte) header {
	be := binary.BigEndian
	return header{be.Uint32(b), be.Uint32(b[4:]), be.Uint64(b[8:]), be.Uint32(b[16:]), be.Uint32(b[20:]), be.Uint32(b[24:])}
}

// A link is one connection under a session, and its packets. The compressed packets of a direction
// form one zstd stream, so many small files compress as well as an archive of them.
type link struct {
	conn   io.ReadWriteCloser
	heard  atomic.Bool
	probed chan struct{}
	broken chan struct{}
	cause  error // set before broken is closed

	// Guarded by the session's mutex.
	pace         pacer
	caughtUp     bool
	wireReceived uint32
	echo         uint32

	writing sync.Mutex
	out     bytes.Buffer
	packer  *zstd.Encoder
	rested  int // keepalive intervals since the last bulk

	// The reader's own.
	in       io.Reader
	head     header
	left     int // data bytes of the current packet
	packed   []byte
	source   bytes.Reader
	unpacker *zstd.Decoder
}

func newLink(conn io.ReadWriteCloser, in io.Reader) *link {
	return &link{conn: conn, in: in, pace: newPacer(), probed: make(chan struct{}, 1), broken: make(chan struct{})}
}

// worthPacking decides for the next packet. It needs l.writing.
func (l *link) worthPacking(size int, pace pacer) bool {
	_, local := l.conn.(*net.UnixConn) // on a busy machine it would pass for slow
	if local || !pace.slow() {
		return false
	}
	if pace.inFlight()+size >= bulkBytes {
		l.rested = 0
		return true
	}
	return l.packer != nil
}

// pack returns a packet with room for its header. It needs l.writing.
func (l *link) pack(data []byte, compress bool) ([]byte, header) {
	var room [headerBytes]byte
	l.out.Reset()
	l.out.Write(room[:])
	head := header{Size: uint32(len(data))}
	if !compress || len(data) < minCompressBytes {
		l.out.Write(data)
		return l.out.Bytes(), head
	}
	if l.packer == nil {
		l.packer = must(zstd.NewWriter(&l.out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(compressWindow), zstd.WithEncoderCRC(false)))
	}
	must(l.packer.Write(data)) // into memory
	must(0, l.packer.Flush())
	head.Packed = uint32(l.out.Len() - headerBytes)
	return l.out.Bytes(), head
}

// rest counts one keepalive interval.
func (l *link) rest() {
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.rested++; l.rested > restKeepalives && l.packer != nil {
		l.packer = nil
		l.signal(packerGone)
	}
}

func (l *link) sayFarewell() {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.signal(farewell)
}

// signal sends a packet that is only a size. It needs l.writing.
func (l *link) signal(size uint32) {
	var packet [headerBytes]byte
	header{Size: size}.put(packet[:])
	_, _ = l.conn.Write(packet[:]) // if this fails, so does all after it
}

// read returns data of the current packet, and its header together with the last of it.
func (l *link) read(p []byte) (int, *header, error) {
	if l.left == 0 {
		if err := l.nextPacket(); err != nil {
			return 0, nil, err
		}
	}
	n := 0
	if l.left > 0 {
		from := l.in
		if l.head.Packed != 0 {
			from = l.unpacker
		}
		var err error
		if n, err = from.Read(p[:min(len(p), l.left)]); err != nil {
			return 0, nil, err
		}
	}
	l.heard.Store(true)
	if l.left -= n; l.left > 0 {
		return n, nil, nil
	}
	return n, &l.head, nil
}

func (l *link) nextPacket() error {
	for {
		var raw [headerBytes]byte
		if _, err := io.ReadFull(l.in, raw[:]); err != nil {
			return err
		}
		if l.head = parseHeader(raw[:]); l.head.Size != packerGone {
			break
		}
		l.unpacker, l.packed = nil, nil
	}
	switch {
	case l.head.Size == farewell:
		return nil
	case l.head.Size > maxPacketBytes || l.head.Packed > maxPacketBytes:
		return errors.New("the peer sent an oversized packet")
	}
	l.left = int(l.head.Size)
	if l.head.Packed == 0 {
		return nil
	}
	l.packed = append(l.packed[:0], make([]byte, l.head.Packed)...)
	if _, err := io.ReadFull(l.in, l.packed); err != nil {
		return err
	}
	l.source.Reset(l.packed)
	if l.unpacker == nil {
		// With no concurrency the decoder reads only the blocks that it is asked for.
		l.unpacker = must(zstd.NewReader(&l.source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(compressWindow), zstd.WithDecoderLowmem(false)))
	}
	return nil
}

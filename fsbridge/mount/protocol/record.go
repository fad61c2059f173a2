package protocol

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"clawbridge/internal/wire"
)

// A record is a CBOR head and a raw body, behind their two lengths and a checksum. Ops have this
// form both in the spool and on the feed, so sending them is copying bytes.
const prefixBytes = 12

// ErrTorn means that a record was cut short or damaged.
var ErrTorn = errors.New("incomplete or damaged record")

// Checksum detects accidents. It is no defence against a liar.
func Checksum(data []byte) uint32 { return crc32.ChecksumIEEE(data) }

// AppendRecord adds one record to buf.
func AppendRecord(buf []byte, head any, body []byte) ([]byte, error) {
	encoded, err := wire.Marshal(head)
	if err != nil {
		return nil, err
	}
	buf = binary.BigEndian.AppendUint32(buf, uint32(len(encoded)))
	buf = binary.BigEndian.AppendUint32(buf, uint32(len(body)))
	buf = binary.BigEndian.AppendUint32(buf, crc32.Update(Checksum(encoded), crc32.IEEETable, body))
	return append(append(buf, encoded...), body...), nil
}

// ReadRecord decodes one record into head, and returns its body and its whole length. The error is
// io.EOF only between records.
func ReadRecord(r io.Reader, head any) (body []byte, length int, err error) {
	var prefix [prefixBytes]byte
	if _, err := io.ReadFull(r, prefix[:]); errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, 0, ErrTorn
	} else if err != nil {
		return nil, 0, err
	}
	headBytes, bodyBytes := lengths(prefix[:])
	if headBytes == 0 || headBytes+bodyBytes > wire.MaxMessageBytes {
		return nil, 0, ErrTorn
	}
	content := make([]byte, headBytes+bodyBytes)
	if _, err := io.ReadFull(r, content); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, 0, ErrTorn
	} else if err != nil {
		return nil, 0, err
	}
	if Checksum(content) != binary.BigEndian.Uint32(prefix[8:]) {
		return nil, 0, ErrTorn
	}
	return content[headBytes:], prefixBytes + len(content), wire.Unmarshal(content[:headBytes], head)
}

// RecordReady reports whether ReadRecord would return without waiting.
func RecordReady(r *bufio.Reader) bool {
	if r.Buffered() < prefixBytes {
		return false
	}
	prefix, _ := r.Peek(prefixBytes)
	headBytes, bodyBytes := lengths(prefix)
	return r.Buffered() >= prefixBytes+headBytes+bodyBytes
}

func lengths(prefix []byte) (head, body int) {
	return int(binary.BigEndian.Uint32(prefix)), int(binary.BigEndian.Uint32(prefix[4:]))
}

// Package record stores a sequence of values in a file that survives being cut off at any byte.
//
// A file is one line, "clawbridge KIND VERSION", and then frames: a length and a CRC-32, both
// 32-bit big-endian, and that many bytes of CBOR. Reading stops at the first frame that is not whole.
package record

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"clawbridge/fsbridge"
	"clawbridge/internal/fault"
	"clawbridge/internal/wire"
)

const (
	frameHeader  = 8
	maxFileBytes = 2 << 30
)

// ErrFormat means that a file is of another kind or version. Such a file is never written to.
const ErrFormat fault.Code = "unknown_format"

// A Format is a kind of file and its version, such as "journal 1", holding values of one type.
type Format[T any] string

// Heading is the first line of a file in this format.
func (f Format[T]) Heading() []byte { return []byte("clawbridge " + f + "\n") }

// Read returns the file's values, and the number of bytes that hold them.
func (f Format[T]) Read(ctx context.Context, dir fsbridge.FS, p fsbridge.Path) ([]T, int64, error) {
	data, err := fsbridge.ReadFile(ctx, dir, p, maxFileBytes)
	if err != nil {
		return nil, 0, err
	}
	rest, ok := bytes.CutPrefix(data, f.Heading())
	if !ok {
		// A power cut can leave the start of the heading, or zeros, of a file that was never synced.
		if bytes.HasPrefix(f.Heading(), bytes.TrimRight(data, "\x00")) {
			return nil, 0, nil
		}
		return nil, 0, fault.WithFix(ErrFormat.Errorf("%s is not in the format %q", p, string(f)),
			"use the version of Clawbridge that wrote it")
	}
	var values []T
	for len(rest) >= frameHeader {
		size, sum := int(binary.BigEndian.Uint32(rest)), binary.BigEndian.Uint32(rest[4:])
		body := rest[frameHeader:]
		if size == 0 || size > len(body) || crc32.ChecksumIEEE(body[:size]) != sum {
			break
		}
		var value T
		if err := wire.Unmarshal(body[:size], &value); err != nil {
			return nil, 0, fmt.Errorf("read %s: %w", p, err)
		}
		values, rest = append(values, value), body[size:]
	}
	return values, int64(len(data) - len(rest)), nil
}

// Write replaces the file atomically.
func (f Format[T]) Write(ctx context.Context, dir fsbridge.FS, p fsbridge.Path, options fsbridge.ReplaceOptions, values ...T) error {
	data, err := frames(f.Heading(), values)
	if err != nil {
		return err
	}
	options.Perm = 0o600
	return fsbridge.ReplaceFile(ctx, dir, p, bytes.NewReader(data), options)
}

func frames[T any](data []byte, values []T) ([]byte, error) {
	for _, value := range values {
		body, err := wire.Marshal(value)
		if err != nil {
			return nil, err
		}
		data = binary.BigEndian.AppendUint32(data, uint32(len(body)))
		data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(body))
		data = append(data, body...)
	}
	return data, nil
}

// A Log is a file that is open for appending.
type Log[T any] struct {
	fsbridge.File
	format Format[T]
	size   int64
}

// Open continues the file behind its first size bytes, as [Format.Read] counted them. With a size
// of 0 it starts the file, which must not exist if how has [fsbridge.Exclusive].
func (f Format[T]) Open(ctx context.Context, dir fsbridge.FS, p fsbridge.Path, size int64, how fsbridge.OpenFlags) (*Log[T], error) {
	file, err := dir.Open(ctx, p, how|fsbridge.Write|fsbridge.Create, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.SetAttr(ctx, fsbridge.Attr{Size: &size}); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Log[T]{file, f, size}, nil
}

// Append adds values with one write.
func (l *Log[T]) Append(ctx context.Context, values ...T) error {
	var heading []byte
	if l.size == 0 {
		heading = l.format.Heading()
	}
	data, err := frames(heading, values)
	if err != nil {
		return err
	}
	if err := l.WriteAt(ctx, data, l.size); err != nil {
		return err
	}
	l.size += int64(len(data))
	return nil
}

// Groups cuts rows that each hold a few paths into values that stay within a message's limits.
func Groups[T any](rows []T) [][]T { return slices.Collect(slices.Chunk(rows, 500)) }

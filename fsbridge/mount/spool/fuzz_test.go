package spool

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"clawbridge/fsbridge/mount/protocol"
)

// A spool with one file cut or damaged either gives its waiting ops from the first on, each whole, and
// takes more; or it is refused and left as it is. An intact one gives them all.
func FuzzSpool(f *testing.F) {
	f.Add([]byte("one,two,,three"), uint8(1), false, uint16(9999), []byte{}, false)
	f.Add([]byte("one,two,,three"), uint8(0), false, uint16(50), []byte{}, true)
	f.Add([]byte("one,two,,three"), uint8(3), false, uint16(15), []byte{0xff}, false)
	f.Add([]byte("one,two"), uint8(1), true, uint16(20), []byte{0}, false)
	f.Fuzz(func(t *testing.T, writes []byte, acked uint8, inHead bool, at uint16, damage []byte, cut bool) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		dir := t.TempDir()
		s, _, err := Open(dir)
		check(err)
		waiting := bytes.SplitN(writes, []byte(","), 8)
		for _, data := range waiting {
			_, err := s.Append(protocol.Op{Kind: protocol.Write, Path: "f", Data: data})
			check(err)
		}
		done := int(acked) % (len(waiting) + 1)
		check(s.Ack(uint64(done)))
		s.closeFiles() // as a killed daemon does
		waiting = waiting[done:]

		victim := filepath.Join(dir, map[bool]string{true: "head", false: "00000000000000000001.ops"}[inHead])
		whole, err := os.ReadFile(victim)
		check(err)
		found, end := slices.Clone(whole), min(int(at), len(whole))
		if end += copy(found[end:], damage); cut {
			found = found[:end]
		}
		check(os.WriteFile(victim, found, 0o600))
		s, entries, err := Open(dir)
		if intact := bytes.Equal(found, whole); err != nil && !intact {
			if now, _ := os.ReadFile(victim); !bytes.Equal(now, found) {
				t.Fatalf("a spool that was refused has changed: %v", err)
			}
			return
		} else if check(err); intact && len(entries) != len(waiting) {
			t.Fatalf("%d ops of %d", len(entries), len(waiting))
		}
		_, err = s.Append(protocol.Op{Kind: protocol.Write, Path: "f", Data: []byte("later")})
		check(err)
		s.closeFiles()
		waiting = append(waiting[:len(entries)], []byte("later"))

		s, entries, err = Open(dir)
		check(err)
		defer s.closeFiles()
		if len(entries) != len(waiting) {
			t.Fatalf("carried on, it has %d ops of %d", len(entries), len(waiting))
		}
		for i, entry := range entries {
			record, err := entry.Extent.AppendTo(nil)
			check(err)
			var op protocol.Op
			if data, _, err := protocol.ReadRecord(bytes.NewReader(record), &op); err != nil || op.Seq != uint64(done+i+1) || !bytes.Equal(data, waiting[i]) {
				t.Fatalf("op %d holds %q, %v", op.Seq, data, err)
			}
		}
	})
}

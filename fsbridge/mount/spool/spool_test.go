package spool

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"clawbridge/fsbridge/mount/protocol"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// filled returns a closed spool with a write of each size, and the files of its ops.
func filled(t *testing.T, acked uint64, sizes ...int) (dir string, files []string) {
	dir = t.TempDir()
	s, _, err := Open(dir)
	check(t, err)
	for _, size := range sizes {
		_, err := s.Append(protocol.Op{Kind: protocol.Write, Path: "f", Data: bytes.Repeat([]byte("x"), size)})
		check(t, err)
	}
	check(t, s.Ack(acked))
	check(t, s.Close())
	files, err = filepath.Glob(dir + "/*" + opsSuffix)
	check(t, err)
	return dir, files
}

func TestAKillAtAnyByteLosesOnlyTheOpBeingWritten(t *testing.T) {
	dir, files := filled(t, 1, 1, 2, 3)
	whole, err := os.ReadFile(files[0])
	check(t, err)
	s, entries, err := Open(dir)
	check(t, err)
	s.closeFiles()
	if len(entries) != 2 || entries[0].Op.Seq != 2 || entries[1].DataSize != 3 {
		t.Fatalf("left: %+v", entries)
	}
	for cut := range entries[1].Extent.Length {
		check(t, os.WriteFile(files[0], whole[:entries[1].Extent.offset+cut], 0o600))
		s, left, err := Open(dir)
		check(t, err)
		next, err := s.Append(protocol.Op{Kind: protocol.Unlink, Path: "g"})
		check(t, err)
		s.closeFiles()
		s, again, err := Open(dir)
		check(t, err)
		s.closeFiles()
		if len(left) != 1 || next.Op.Seq != 3 || len(again) != 2 || again[1].Op.Path != "g" {
			t.Fatalf("cut after %d bytes: %+v, then %+v", cut, left, again)
		}
	}
}

func TestAcknowledgedOpsFreeTheDisk(t *testing.T) {
	if _, files := filled(t, 2, segmentBytes, segmentBytes, 1); len(files) != 1 {
		t.Errorf("files: %q", files)
	}
}

func TestWhatCannotBeReadIsRefusedAndLeftAlone(t *testing.T) {
	newer, err := protocol.AppendRecord(nil, head{Format: format + 1}, nil)
	check(t, err)
	for want, damage := range map[string]func(dir string, files []string) error{
		"unknown format": func(dir string, _ []string) error { return os.WriteFile(dir+"/head", newer, 0o600) },
		"damaged":        func(_ string, files []string) error { return os.Truncate(files[0], 100) },
		"follows op":     func(_ string, files []string) error { return os.Remove(files[0]) },
	} {
		dir, files := filled(t, 0, segmentBytes, 1)
		check(t, damage(dir, files))
		if _, _, err := Open(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if info, err := os.Stat(files[1]); err != nil || info.Size() == 0 {
			t.Errorf("%s: the rest is gone", want)
		}
	}
}

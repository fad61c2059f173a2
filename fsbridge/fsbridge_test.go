package fsbridge

import (
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"clawbridge/internal/wire"
)

// A message can carry a string as bytes or as text, and neither form may get past the check.
func TestPathsAreCheckedHoweverTheyArrive(t *testing.T) {
	for text, valid := range map[string]bool{
		"": true, "a": true, "a/b": true, "..a/b..": true, `a\b`: true,
		strings.Repeat("a/", MaxDepth-1) + "a": true,
		strings.Repeat("a/", MaxDepth) + "a":   false,
		strings.Repeat("a", MaxNameBytes+1):    false,
		"/a":                                   false, "a/": false, "a//b": false, ".": false, "..": false, "a/../b": false, "a\x00": false,
	} {
		if _, err := ParsePath(text); (err == nil) != valid {
			t.Errorf("ParsePath(%.20q): %v", text, err)
		}
		for _, form := range []any{text, []byte(text)} {
			var asValue []Path
			var asKey map[Path]int
			encoded, _ := cbor.Marshal(form)
			for target, message := range map[any][]byte{
				&asValue: append([]byte{0x81}, encoded...),
				&asKey:   append(append([]byte{0xa1}, encoded...), 1),
			} {
				if err := wire.Unmarshal(message, target); (err == nil) != valid {
					t.Errorf("decoding %.20q from %T into %T: %v", text, form, target, err)
				}
			}
		}
	}
}

func TestPathParts(t *testing.T) {
	p := Root.Join("a").Join("b/c").Join(Root)
	if p != "a/b/c" || p.Dir() != "a/b" || p.Base() != "c" || Path("a").Dir() != Root || Root.Dir() != Root {
		t.Errorf("%q has Dir %q and Base %q", p, p.Dir(), p.Base())
	}
	for dir, want := range map[Path]bool{Root: true, "a": true, "a/b/c": true, "a/b/c/d": false, "b": false} {
		if p.Within(dir) != want {
			t.Errorf("Within(%q) is not %v", dir, want)
		}
	}
	if Path("ab").Within("a") {
		t.Error("a longer name counts as a child")
	}
	if _, err := p.Child("d/e"); err == nil {
		t.Error("Child took two names")
	}
}

func TestModesSurviveConversion(t *testing.T) {
	for unix, mode := range map[uint32]fs.FileMode{
		syscall.S_IFREG | 0o4755: fs.ModeSetuid | 0o755,
		syscall.S_IFDIR | 0o3777: fs.ModeDir | fs.ModeSetgid | fs.ModeSticky | 0o777,
		syscall.S_IFLNK | 0o777:  fs.ModeSymlink | 0o777,
		syscall.S_IFCHR | 0o600:  fs.ModeDevice | fs.ModeCharDevice | 0o600,
		syscall.S_IFBLK:          fs.ModeDevice,
	} {
		if FileMode(unix) != mode || UnixMode(mode) != unix || FileMode(UnixPerm(mode)) != mode&ChmodBits {
			t.Errorf("%o became %v, and %v became %o", unix, FileMode(unix), mode, UnixMode(mode))
		}
	}
}

// The mirror skips what IsTemp accepts, so a user's file must not pass for one of ours.
func TestOnlyOurTemporaryNamesAreRecognised(t *testing.T) {
	p := TempPath("d")
	if !IsTemp(p.Base()) || p.Dir() != "d" || p == TempPath("d") {
		t.Errorf("TempPath gave %q", p)
	}
	for _, name := range []string{"", tempPrefix, tempPrefix + "0123456-notes-ab", p.Base() + "0", "x" + p.Base()} {
		if IsTemp(name) {
			t.Errorf("IsTemp(%q)", name)
		}
	}
}

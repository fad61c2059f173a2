package fault

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestClassAndFixSurviveWrapping(t *testing.T) {
	err := fmt.Errorf("run: %w", WithFix(Denied.Errorf("exec: %w", io.EOF), "edit %s", "tools.deny"))
	if err.Error() != "run: exec: EOF" || CodeOf(err) != Denied || FixOf(err) != "edit tools.deny" || !errors.Is(err, io.EOF) {
		t.Errorf("got %q, class %q, fix %q", err, CodeOf(err), FixOf(err))
	}
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"日本 café \ufffd":      "日本 café \ufffd",
		"\x1b[2J\r\n":         `\x1b[2J\r\n`,
		"\u009b\u202ecaf\xe9": `\u009b\u202ecaf\xe9`,
	} {
		if got := Printable(text); got != want {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

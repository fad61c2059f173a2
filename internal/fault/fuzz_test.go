package fault_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"clawbridge/internal/fault"
)

// Both forms leave nothing for a terminal to act on, and lose nothing of the text.
func FuzzPrintable(f *testing.F) {
	f.Add("caf\u00e9 \x1b[31m\x7f\u009b\x9b\u202e\u2066\n")
	f.Fuzz(func(t *testing.T, text string) {
		encoded, _ := json.Marshal(text)
		line, safe := fault.Printable(text), fault.PrintableJSON(encoded)
		if shown := line + string(safe); !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
			t.Fatalf("%+q is shown as %+q", text, shown)
		}
		if back, err := strconv.Unquote(`"` + line + `"`); !strings.ContainsAny(text, `\"`) && (err != nil || back != text) {
			t.Errorf("%+q reads back as %+q, %v", line, back, err)
		}
		var back string
		if err := json.Unmarshal(safe, &back); err != nil || utf8.ValidString(text) && back != text {
			t.Errorf("%s decodes to %+q, %v", safe, back, err)
		}
	})
}

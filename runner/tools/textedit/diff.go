package textedit

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// MaxDiffBytes bounds both texts that [Compare] diffs, and the diff.
const MaxDiffBytes = 1 << 20

// A Difference shows a change to a model or a person. Past [MaxDiffBytes] it has only the line.
type Difference struct {
	Diff             string `json:"diff,omitzero"`  // the changed lines and their context, numbered
	Patch            string `json:"patch,omitzero"` // a unified diff
	FirstChangedLine int    `json:"firstChangedLine,omitzero"`
}

// Compare describes how the file called name went from before to after, which differ.
func Compare(name, before, after string) Difference {
	same := 0
	for same < min(len(before), len(after)) && before[same] == after[same] {
		same++
	}
	d := Difference{FirstChangedLine: 1 + strings.Count(after[:same], "\n")}
	if max(len(before), len(after)) > MaxDiffBytes {
		return d
	}
	unified := string(diff.Diff("", []byte(before), "", []byte(after)))
	if start := strings.Index(unified, "\n@@ "); start >= 0 && len(unified) <= MaxDiffBytes {
		hunks := unified[start+1:]
		d.Patch = "--- " + name + "\n+++ " + name + "\n" + hunks
		d.Diff = numbered(hunks, max(strings.Count(before, "\n"), strings.Count(after, "\n"))+1)
	}
	return d
}

// numbered puts line numbers in place of the headers of hunks.
func numbered(hunks string, lastLine int) string {
	var out []string
	var before, after, skip int
	width := len(strconv.Itoa(lastLine))
	for text := range strings.Lines(hunks) {
		number := after
		switch text[0] {
		case '@':
			if _, err := fmt.Sscanf(text, "@@ -%d,%d +%d,", &before, &skip, &after); err == nil && after > 1 {
				out = append(out, fmt.Sprintf(" %*s ...", width, ""))
			}
			continue
		case removed:
			number = before
			before++
		case added:
			after++
		case kept:
			before, after = before+1, after+1
		default: // "\ No newline at end of file"
			continue
		}
		out = append(out, fmt.Sprintf("%c%*d %s", text[0], width, number, strings.TrimRight(text[1:], "\r\n")))
	}
	return strings.Join(out, "\n")
}

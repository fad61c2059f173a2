package textedit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// An Edit replaces the one occurrence of Old, which holds more than white space.
type Edit struct {
	Old string `json:"oldText"`
	New string `json:"newText"`
}

// Replace makes all the edits or none. Each is matched against content as given, so their order
// does not matter and none sees another's result.
func Replace(content string, edits []Edit) (string, error) {
	type placed struct {
		span
		index int
	}
	bom, text := cutBOM(content)
	file := finder{unix: unixView(text)}
	places := make([]placed, len(edits))
	for i, edit := range edits {
		what := "the exact text"
		if len(edits) > 1 {
			what = fmt.Sprintf("edits[%d]", i)
		}
		found, err := file.find(unixView(edit.Old).text, what, len(edits) == 1)
		if err != nil {
			return "", err
		}
		places[i] = placed{found, i}
	}
	slices.SortStableFunc(places, func(a, b placed) int { return a.start - b.start })

	var out strings.Builder
	out.Grow(len(content))
	out.WriteString(bom)
	copied := 0
	for i, place := range places {
		if i > 0 && place.start < places[i-1].end {
			return "", ErrOverlap.Errorf("edits[%d] and edits[%d] overlap: merge them into one edit", places[i-1].index, place.index)
		}
		if edit := edits[place.index]; edit.Old != edit.New {
			out.WriteString(text[copied:place.start])
			writeReplacement(&out, text, place.span, edit.New)
			copied = place.end
		}
	}
	out.WriteString(text[copied:])
	return out.String(), nil
}

// writeReplacement writes what takes the place of old in text, with the line endings found there.
func writeReplacement(out *strings.Builder, text string, old span, replacement string) {
	ended := func(text string) []line {
		return slices.DeleteFunc(splitLines(text), func(l line) bool { return l.end == "" })
	}
	oldLines, newLines := ended(text[old.start:old.end]), ended(replacement)
	if len(newLines) > 0 {
		usual := endingNear(text, old.start)
		for i, l := range newLines {
			out.WriteString(l.text)
			out.WriteString(inheritedEnding(oldLines, i, len(newLines), usual))
		}
	}
	out.WriteString(replacement[strings.LastIndexAny(replacement, "\r\n")+1:])
}

// endingNear is the ending of the line at position, else that of the line before, else LF.
func endingNear(text string, position int) string {
	if own, _ := cutLine(text[position:]); own.end != "" {
		return own.end
	}
	before := text[:strings.LastIndexAny(text[:position], "\r\n")+1]
	if strings.HasSuffix(before, "\r\n") {
		return "\r\n"
	}
	return cmp.Or(before[max(len(before)-1, 0):], "\n")
}

// A finder locates texts in one file. Each view is made from the one before.
type finder struct {
	unix            *view
	folded, trimmed *view // made when an exact search first fails
}

func (f *finder) find(old, what string, showFile bool) (span, error) {
	found, count := occurrences(f.unix.text, old)
	whole := true
	if count == 0 {
		found, count, whole = f.findLoosely(old)
	}
	switch {
	case count == 0:
		return span{}, ErrNotFound.Errorf("could not find %s: it must match the file, with all white space and newlines%s",
			what, describeMiss(f.unix.text, old, showFile))
	case count > 1:
		return span{}, ErrAmbiguous.Errorf("found %d occurrences of %s: add context to make it unique", count, what)
	case !whole:
		return span{}, ErrUnsafeFuzzy.Errorf("%s matches only part of a character such as a ligature: copy the text from the file", what)
	}
	found, _ = f.unix.source(found)
	return found, nil
}

func (f *finder) findLoosely(old string) (found span, count int, whole bool) {
	if f.folded == nil {
		f.folded = foldedView(f.unix.text)
		// The added line feed lets the last line be trimmed and matched like any other.
		f.trimmed = trimmedView(f.folded.text + "\n")
	}
	old = trimmedView(foldedView(old).text).text
	found, count = occurrences(f.trimmed.text[:len(f.trimmed.text)-1], old)
	if short := trimEnd(old); count == 0 && short != "" && !strings.HasSuffix(old, "\n") {
		// Blanks that end the old text may be missing only where the line ends too.
		found, count = occurrences(f.trimmed.text, trimmedView(old+"\n").text)
		found.end--
	}
	if count != 1 {
		return span{}, count, false
	}
	found, _ = f.trimmed.source(found)
	found, whole = f.folded.source(found)
	return found, count, whole
}

// occurrences finds the first part of text that equals old. Two that overlap count as two.
func occurrences(text, old string) (first span, count int) {
	start := strings.Index(text, old)
	switch {
	case start < 0 || old == "":
		return span{}, 0
	case strings.Contains(text[start+1:], old):
		return span{}, max(2, strings.Count(text, old))
	}
	return span{start, start + len(old)}, 1
}

package textedit

import (
	"slices"
	"strings"
)

// An Action is what an [Operation] does to its file.
type Action int

const (
	Add Action = iota
	Delete
	Update
)

// An Operation is one file's part of a patch.
type Operation struct {
	Action  Action
	Path    string
	Content string  // of an added file
	MoveTo  string  // of an updated file, or ""
	Chunks  []Chunk // of an updated file; at least one
}

// A Chunk is one place to change. See [Apply].
type Chunk struct {
	anchor string
	lines  []chunkLine
	atEnd  bool
}

type chunkLine struct {
	mark byte
	text string
}

// The marks of a chunkLine.
const (
	kept    = ' '
	removed = '-'
	added   = '+'
	bare    = 0 // an empty line: kept, or only a separator
)

const (
	beginMarker = "*** Begin Patch"
	endMarker   = "*** End Patch"
	endOfFile   = "*** End of File"
)

// ParsePatch reads the "*** Begin Patch" format. Its errors are of class [ErrSyntax].
func ParsePatch(input string) ([]Operation, error) {
	_, input = cutBOM(input)
	p := parser{lines: strings.Split(strings.ReplaceAll(strings.TrimSpace(input), "\r\n", "\n"), "\n")}
	if last := len(p.lines) - 1; last > 0 && p.lines[last] == "EOF" && slices.Contains([]string{"<<EOF", "<<'EOF'", `<<"EOF"`}, p.lines[0]) {
		p.lines, p.at = p.lines[:last], 1
	}
	if strings.TrimSpace(p.peek()) != beginMarker {
		return nil, p.errorf("the first line must be %q", beginMarker)
	}
	p.at++
	last := len(p.lines) - 1
	if strings.TrimSpace(p.lines[last]) != endMarker {
		p.at = last
		return nil, p.errorf("the last line must be %q", endMarker)
	}
	p.lines = p.lines[:last]

	var operations []Operation
	for p.skipBlank(); !p.done(); p.skipBlank() {
		operation, err := p.operation()
		if err != nil {
			return nil, err
		}
		operations = append(operations, operation)
	}
	if len(operations) == 0 {
		return nil, p.errorf("it names no file")
	}
	return operations, nil
}

type parser struct {
	lines []string
	at    int
}

func (p *parser) done() bool { return p.at >= len(p.lines) }

func (p *parser) peek() string {
	if p.done() {
		return endMarker
	}
	return p.lines[p.at]
}

func (p *parser) skipBlank() {
	for strings.TrimSpace(p.peek()) == "" {
		p.at++
	}
}

func (p *parser) errorf(format string, args ...any) error {
	return ErrSyntax.Errorf("invalid patch at line %d: "+format, append([]any{p.at + 1}, args...)...)
}

// header consumes the next line if it is prefix and a path.
func (p *parser) header(prefix string) (path string, ok bool) {
	if path, ok = strings.CutPrefix(strings.TrimSpace(p.peek()), prefix); !ok {
		return "", false
	}
	p.at++
	return strings.TrimSpace(path), true
}

func (p *parser) operation() (Operation, error) {
	if path, ok := p.header("*** Add File: "); ok {
		var content strings.Builder
		for ; strings.HasPrefix(p.peek(), "+"); p.at++ {
			content.WriteString(p.peek()[1:] + "\n")
		}
		return Operation{Action: Add, Path: path, Content: content.String()}, nil
	}
	if path, ok := p.header("*** Delete File: "); ok {
		return Operation{Action: Delete, Path: path}, nil
	}
	path, ok := p.header("*** Update File: ")
	if !ok {
		return Operation{}, p.errorf(`%.80q is not "*** Add File: PATH", "*** Delete File: PATH" or "*** Update File: PATH"`, p.peek())
	}
	operation := Operation{Action: Update, Path: path}
	if strings.HasPrefix(p.peek(), "***") { // an indented one is a line of context
		operation.MoveTo, _ = p.header("*** Move to: ")
	}
	for p.skipBlank(); !strings.HasPrefix(p.peek(), "***"); p.skipBlank() {
		chunk, err := p.chunk(len(operation.Chunks) == 0)
		if err != nil {
			return Operation{}, err
		}
		operation.Chunks = append(operation.Chunks, chunk)
	}
	if len(operation.Chunks) == 0 {
		return Operation{}, p.errorf("the update of %.200q has no chunk; even a move needs one", path)
	}
	return operation, nil
}

func (p *parser) chunk(first bool) (Chunk, error) {
	var chunk Chunk
	if anchor, ok := strings.CutPrefix(p.peek(), "@@ "); ok || anchor == "@@" {
		if ok && strings.TrimSpace(anchor) != "" {
			chunk.anchor = anchor
		}
		p.at++
	} else if !first {
		return chunk, p.errorf(`a chunk must start with "@@", not %.80q`, p.peek())
	}
	for ; !strings.HasPrefix(p.peek(), "***") && !strings.HasPrefix(p.peek(), "@@"); p.at++ {
		switch text := p.peek(); {
		case text == "":
			chunk.lines = append(chunk.lines, chunkLine{bare, ""})
		case text[0] == kept || text[0] == removed || text[0] == added:
			chunk.lines = append(chunk.lines, chunkLine{text[0], text[1:]})
		default:
			return chunk, p.errorf(`%.80q must start with " " (context), "-" or "+"`, text)
		}
	}
	if !slices.ContainsFunc(chunk.lines, func(l chunkLine) bool { return l.mark != bare }) {
		return chunk, p.errorf(`a chunk has no lines; it takes one "@@" line, then lines that start with " ", "-" or "+"`)
	}
	if chunk.atEnd = trimEnd(p.peek()) == endOfFile; chunk.atEnd {
		p.at++
	}
	return chunk, nil
}

package page

import (
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
)

func TestPagesAddUpToTheText(t *testing.T) {
	pieces := []string{"a", "bc", "é", "😀", "\n", "\r\n", "\xff", "a long run without any line end"}
	for seed := range uint64(1500) {
		random := rand.New(rand.NewPCG(seed, 0))
		text := "x"
		for range random.IntN(40) {
			text += pieces[random.IntN(len(pieces))]
		}
		want := string([]rune(strings.ReplaceAll(text, "\r\n", "\n")))
		req := Request{MaxLines: 1 + random.IntN(5), MaxBytes: 8 + random.IntN(30), Reserve: random.IntN(4), Count: true}
		got := ""
		for {
			page, err := Read(iotest.HalfReader(strings.NewReader(text)), req)
			room := req.MaxBytes - req.Reserve
			if page.Cut == AtEnd {
				room = req.MaxBytes
			}
			if err != nil || page.Cut > InLine || len(page.Text) > room || page.Lines > req.MaxLines ||
				page.Total != strings.Count(strings.TrimSuffix(want, "\n"), "\n")+1 || page.Damaged != strings.Contains(page.Text, "\ufffd") {
				t.Fatalf("seed %d: %+v of %q gave %+v, %v", seed, req, text, page, err)
			}
			if got += page.Text; page.Cut == AtEnd {
				break
			} else if page.Cut != InLine {
				got += "\n"
			}
			req.From = page.Next
		}
		if got != want {
			t.Fatalf("seed %d: got %q, want %q", seed, got, want)
		}
	}
}

func TestPositionsOutsideTheText(t *testing.T) {
	read := func(line, cursor int) (Page, error) {
		return Read(strings.NewReader("a😀\r\nb\n"), Request{From: Position{line, cursor}, MaxLines: 9, MaxBytes: 99})
	}
	if page, _ := read(2, 0); page.Cut != PastEnd || page.Total != 2 {
		t.Errorf("past the end: %+v", page)
	}
	if page, _ := read(0, 7); page.Cut != PastCursor || page.Next.Cursor != 3 {
		t.Errorf("past the line: %+v", page)
	}
	if _, err := read(0, 2); !errors.Is(err, ErrSplitsCharacter) {
		t.Errorf("inside a character: %v", err)
	}
}

func TestAPageReadsNoFurtherThanItMust(t *testing.T) {
	text := io.MultiReader(strings.NewReader(strings.Repeat("x", 128<<10)), iotest.ErrReader(errors.New("read too far")))
	if page, err := Read(text, Request{MaxLines: 1, MaxBytes: 32 << 10}); err != nil || page.Cut != InLine || page.Total != -1 {
		t.Errorf("cut %v, total %d, %v", page.Cut, page.Total, err)
	}
}

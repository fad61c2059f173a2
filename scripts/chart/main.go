// Command chart draws docs/speed.svg from the first table of docs/benchmarks.md, so that each figure
// is written once. Run it at the top of the repository.
package main

import (
	"errors"
	"fmt"
	"html"
	"log"
	"math"
	"os"
	"strconv"
	"strings"
)

const (
	pagePath  = "docs/benchmarks.md"
	chartPath = "docs/speed.svg"
)

func main() {
	page, err := os.ReadFile(pagePath)
	if err != nil {
		log.Fatal(err)
	}
	rows, err := readTable(string(page))
	if err != nil {
		log.Fatalf("%s: %v", pagePath, err)
	}
	if err := os.WriteFile(chartPath, []byte(draw(rows)), 0o644); err != nil {
		log.Fatal(err)
	}
}

// A row is `| work | ours | peer | the peer's time |`, with times in milliseconds.
type row struct {
	work, peer   string
	ours, theirs float64
}

func readTable(page string) (rows []row, err error) {
	_, body, _ := strings.Cut(page, "---|\n")
	body, _, _ = strings.Cut(body, "\n\n")
	for line := range strings.Lines(strings.NewReplacer("`", "", "*", "").Replace(body)) {
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		if len(cells) != 4 {
			return nil, fmt.Errorf("not a row of four cells: %q", line)
		}
		ours, oursErr := strconv.ParseFloat(strings.ReplaceAll(cells[1], ",", ""), 64)
		theirs, theirsErr := strconv.ParseFloat(strings.ReplaceAll(cells[3], ",", ""), 64)
		if err := errors.Join(oursErr, theirsErr); err != nil {
			return nil, err
		}
		rows = append(rows, row{cells[0], cells[2], ours, theirs})
	}
	if len(rows) == 0 {
		return nil, errors.New("it has no table")
	}
	return rows, nil
}

// In pixels.
const (
	width, top, rowHeight = 860, 56, 34
	axisStart, decade     = 330, 120
	ourColour, peerColour = "#0b6bcb", "#b4500a"
)

// position puts 10 ms at the start of the axis.
func position(milliseconds float64) float64 { return axisStart + decade*math.Log10(milliseconds/10) }

// draw uses dots, since the length of a bar means nothing on a logarithmic axis.
func draw(rows []row) string {
	var svg strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	text := func(x float64, y int, anchor, colour, words string) {
		add(`<text x="%.0f" y="%d" text-anchor="%s" fill="%s">%s</text>`, x, y, anchor, colour, html.EscapeString(words))
	}
	bottom := top + len(rows)*rowHeight
	add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`, width, bottom+30)
	add(`<rect width="100%%" height="100%%" fill="white"/>`)
	text(12, 26, "start", "black", "Time on a link of 40 ms and 100 Mbit/s (logarithmic; further left is faster)")
	text(width-130, 26, "end", ourColour, "● Clawbridge")
	text(width-12, 26, "end", peerColour, "● fastest peer")
	for i, label := range []string{"10 ms", "100 ms", "1 s", "10 s"} {
		add(`<path d="M%d %dV%d" stroke="#ddd"/>`, axisStart+i*decade, top-10, bottom)
		text(float64(axisStart+i*decade), bottom+18, "middle", "#555", label)
	}
	for i, r := range rows {
		y, ours, theirs := top+i*rowHeight+12, position(r.ours), position(r.theirs)
		text(12, y+4, "start", "black", r.work)
		add(`<path d="M%.0f %dH%.0f" stroke="#999"/>`, ours, y, theirs)
		add(`<circle cx="%.0f" cy="%d" r="6" fill="%s"/>`, theirs, y, peerColour)
		add(`<circle cx="%.0f" cy="%d" r="5" fill="%s"/>`, ours, y, ourColour)
		text(max(ours, theirs)+12, y+4, "start", peerColour, fmt.Sprintf("%s, %.1fx", r.peer, r.theirs/r.ours))
	}
	add(`</svg>`)
	return svg.String()
}

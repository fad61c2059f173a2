//go:build embedguests

package guestbin

import "embed"

// Only scripts/build sets the tag, so that a later `go build` never embeds the guests of older sources.
//
//go:embed all:dist
var built embed.FS

func init() { dist = built }

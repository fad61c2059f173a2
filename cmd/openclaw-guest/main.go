// Command openclaw-guest is the small program that Clawbridge sends into a sandbox.
package main

import (
	"os"

	"clawbridge/internal/guest"
)

func main() {
	// It takes the arguments of the full executable, so that a backend need not know which it sent.
	os.Exit(guest.Main(os.Args[min(2, len(os.Args)):]))
}

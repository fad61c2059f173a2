package main

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"clawbridge/internal/fault"
	"clawbridge/runner/process"
)

// input is stdin as a command gets it.
type input struct{}

// check refuses what would only fail once the command is running.
func (input) check() error {
	if info, err := os.Stdin.Stat(); err == nil && info.IsDir() {
		return fault.WithFix(errors.New("stdin is a directory, so the command was not run"), "redirect it from a file, or from /dev/null")
	}
	return nil
}

func (input) Read(p []byte) (int, error) {
	for {
		n, err := os.Stdin.Read(p)
		switch {
		case errors.Is(err, syscall.EBADF): // as nohup leaves it
			return n, io.EOF
		case errors.Is(err, syscall.EIO) && isTerminal(os.Stdin): // not ours until we are in the foreground
			time.Sleep(100 * time.Millisecond)
		default:
			return n, err
		}
	}
}

// An output is stdout or stderr as a command gets it.
type output struct {
	file  *os.File
	steps *atomic.Uint64 // odd during a write
}

// bulkSteps is the write from which output counts as bulk, and a pipe is worth widening.
const bulkSteps = 2*64 + 1

func (o output) Write(p []byte) (int, error) {
	if o.steps.Add(1) == bulkSteps {
		if raw, err := o.file.SyscallConn(); err == nil {
			_ = raw.Control(process.WidenPipe)
		}
	}
	defer o.steps.Add(1)
	n, err := o.file.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		err = endedBy(syscall.SIGPIPE)
	}
	return n, err
}

// awaitStall returns once a write has waited a good while for its reader.
func awaitStall(steps *atomic.Uint64) {
	for {
		before := steps.Load()
		if time.Sleep(2 * time.Second); before%2 == 1 && steps.Load() == before {
			return
		}
	}
}

func sameFile(a, b *os.File) bool {
	first, _ := a.Stat() // nil is the same as nothing
	second, _ := b.Stat()
	return os.SameFile(first, second)
}

// Package filelock lets goroutines and processes take turns. A lock ends with its holder, however
// that ends, and leaves no file behind when released.
package filelock

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// flock(2) cannot be cancelled, so a waiter polls.
const pollInterval = 2 * time.Millisecond

// Lock waits until it alone holds path, making the directory if need be.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	for delay := pollInterval; ; delay = min(delay+pollInterval, 25*pollInterval) {
		file, err := try(path)
		if err != nil {
			return nil, err
		}
		if file != nil {
			return func() {
				_ = os.Remove(path)
				file.Close()
			}, nil
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(delay):
		}
	}
}

// try returns nil if somebody else holds the lock, or has only just let it go.
func try(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		if err = stillAt(path, file); err == nil {
			return file, nil
		}
	}
	file.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
}

// stillAt fails if the last holder unlinked file between our opening and locking it.
func stillAt(path string, file *os.File) error {
	held, err := file.Stat()
	if err != nil {
		return err
	}
	named, err := os.Stat(path)
	if err == nil && !os.SameFile(held, named) {
		return fs.ErrNotExist
	}
	return err
}

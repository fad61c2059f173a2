//go:build linux && (amd64 || arm64)

package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"clawbridge/internal/fault"
	"clawbridge/runner/confine"
)

const (
	recordFile   = "sandbox.json"
	recordFormat = 1
)

// A record lists a sandbox's guests. There is more than one only after an upgrade, while the old
// build's guest still has jobs.
type record struct {
	Format int
	Guests []guest
}

// A guest is PID 1 of a set of namespaces, alive or not.
type guest struct {
	Build   string
	Stamp   confine.Stamp
	PID     int
	Started string // tells it from a later process with the same PID
}

func readRecord(dir string) (record, error) {
	name := filepath.Join(dir, recordFile)
	data, err := os.ReadFile(name)
	// An empty file is what a power cut leaves, and no guest survives that.
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0 {
		return record{}, nil
	}
	if err != nil {
		return record{}, err
	}
	var rec record
	if err := json.Unmarshal(data, &rec); err != nil {
		return record{}, fault.WithFix(fmt.Errorf("%s is damaged: %w", name, err), "delete that file")
	}
	if rec.Format != recordFormat {
		return record{}, fault.WithFix(fmt.Errorf("%s has the unknown format %d", name, rec.Format), "use the version that wrote it")
	}
	return rec, nil
}

func writeRecord(dir string, guests []guest) error {
	data, err := json.Marshal(record{recordFormat, guests})
	if err != nil {
		return err
	}
	name := filepath.Join(dir, recordFile)
	if err := os.WriteFile(name+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(name+".new", name)
}

func (r record) alive() []guest {
	return slices.DeleteFunc(slices.Clone(r.Guests), func(g guest) bool { return !g.alive() })
}

func (r record) of(build string) (guest, bool) {
	if i := slices.IndexFunc(r.Guests, func(g guest) bool { return g.Build == build }); i >= 0 {
		return r.Guests[i], true
	}
	return guest{}, false
}

// startOf says in which boot and at which tick a live process started, and is "" for any other.
func startOf(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The second field is the program's name, in brackets, and may hold anything.
	const state, threads, startTime = 0, 17, 19
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	// A process looks dead as soon as its first thread is, but only the last one ends the sandbox.
	if len(fields) <= startTime || strings.ContainsAny(fields[state], "ZX") && fields[threads] == "1" {
		return ""
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(boot)) + "/" + fields[startTime]
}

func (g guest) alive() bool { return g.Started != "" && startOf(g.PID) == g.Started }

func (g guest) signal(signal syscall.Signal) error {
	process, err := os.FindProcess(g.PID) // holds on to the process, so the check below stays true
	if err != nil {
		return err
	}
	defer process.Release() //nolint:errcheck // it only closes a descriptor
	if !g.alive() {
		return nil
	}
	if err := process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// stop kills the guest, and with it the kernel kills all else in the sandbox.
func (g guest) stop(ctx context.Context) error {
	if err := g.signal(syscall.SIGKILL); err != nil {
		return fmt.Errorf("stopping the sandbox: %w", err)
	}
	for g.alive() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("stopping the sandbox: %w", context.Cause(ctx))
		case <-time.After(time.Millisecond):
		}
	}
	return nil
}

func (g guest) stopIfIdle(ctx context.Context) (bool, error) {
	// A frozen guest cannot start a job between our looking and killing.
	if err := g.signal(syscall.SIGSTOP); err != nil {
		return false, err
	}
	if g.busy() && g.alive() {
		return false, g.signal(syscall.SIGCONT)
	}
	return true, g.stop(ctx)
}

// busy reports whether the sandbox has, or may have, any process but the guest.
func (g guest) busy() bool {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/root/proc", g.PID))
	return err != nil || slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		pid, _ := strconv.Atoi(entry.Name())
		return pid > 1
	})
}

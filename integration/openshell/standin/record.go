//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"clawbridge/integration/openshell"
)

// A record is what the gateway knows of a sandbox.
type record struct {
	ID        string            `json:"id"`
	Name      string            `json:"name"`
	Workspace string            `json:"workspace"`
	Labels    map[string]string `json:"labels"`
	CreatedAt string            `json:"created_at"`
	Phase     string            `json:"phase"`

	Launch  launch    `json:"launch,omitzero"`
	PID     int       `json:"pid,omitzero"`
	Visible time.Time `json:"visible,omitzero"` // before this, get does not find it
	Gone    time.Time `json:"gone,omitzero"`    // after this, nothing does

	dir string
}

func (c *cli) sandboxDir(name string) string {
	return filepath.Join(c.dir, openshell.SandboxesDir, c.workspace+"."+name)
}

func (r *record) save() error {
	text, err := json.Marshal(r)
	path := filepath.Join(r.dir, "record.json")
	return errors.Join(err, os.WriteFile(path+".new", text, 0o644), os.Rename(path+".new", path))
}

// load works out the phase, as the gateway would have on hearing from the sandbox.
func (c *cli) load(dir string) (*record, error) {
	r := &record{dir: dir}
	if readJSON(filepath.Join(dir, "record.json"), r) != nil {
		return nil, c.notFound("sandbox not found")
	}
	if r.Phase == "Deleting" && time.Now().After(r.Gone) {
		return nil, errors.Join(c.notFound("sandbox not found"), os.RemoveAll(dir))
	}
	if r.Phase == "Ready" && !r.alive() {
		r.Phase = "Error"
		if said, _ := os.ReadFile(r.lifeFile()); string(said) == "0" && c.Profile == openshell.V01 {
			r.Phase = "Completed"
		}
	}
	return r, nil
}

// lifeFile is locked while the sandbox runs, and then holds its main process's exit code.
func (r *record) lifeFile() string { return filepath.Join(r.dir, "life") }

func (r *record) alive() bool {
	life, err := os.Open(r.lifeFile())
	if err != nil {
		return false
	}
	defer life.Close()
	return syscall.Flock(int(life.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
}

// halt ends every process of the sandbox, and records phase.
func (r *record) halt(phase string) error {
	r.Phase = phase
	err := r.save()
	for r.PID > 0 && r.alive() {
		_ = syscall.Kill(r.PID, syscall.SIGKILL)
		time.Sleep(5 * time.Millisecond)
	}
	return err
}

// public leaves out what only the stand-in knows.
func (r *record) public() record {
	return record{ID: r.ID, Name: r.Name, Workspace: r.Workspace, Labels: r.Labels, CreatedAt: r.CreatedAt, Phase: r.Phase}
}

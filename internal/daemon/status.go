package daemon

import (
	"context"
	"runtime"

	"clawbridge/internal/resident"
	"clawbridge/internal/wire"
)

// Status describes the daemon.
type Status struct {
	Running bool `json:"running"`
	PID     int  `json:"pid,omitempty"`
	// OtherBuild means that the next command will replace the daemon. The fields below are then unknown.
	OtherBuild  bool   `json:"otherBuild,omitempty"`
	StartedAtMs int64  `json:"startedAtMs,omitempty"`
	Connections int    `json:"connections"`
	Calls       int    `json:"calls"`
	Goroutines  int    `json:"goroutines,omitempty"`
	Log         string `json:"log"`
}

var status = wire.Method[wire.None, Status]("status")

func init() {
	features = append(features, func(d *daemon) hooks {
		status.Handle(&d.router, func(context.Context, wire.None) (Status, error) {
			d.mu.Lock()
			defer d.mu.Unlock()
			return Status{StartedAtMs: d.started.UnixMilli(), Connections: d.pool.Connected(), Calls: d.calls, Goroutines: runtime.NumGoroutine()}, nil
		})
		return hooks{}
	})
}

// GetStatus starts no daemon and replaces none.
func GetStatus(ctx context.Context, stateDir string) (s Status, err error) {
	base := basePath(stateDir)
	g, running := find(base)
	if running {
		defer g.Close()
		if g.build != resident.Build() {
			s.OtherBuild = true
		} else if running, _ = g.wish(wishCall); running {
			s, err = status.Call(ctx, wire.NewMux(g.UnixConn, wire.Dialler, nil), wire.None{})
		}
	}
	if running {
		s.Running, s.PID = true, g.pid
	}
	s.Log = base + ".log"
	return s, err
}

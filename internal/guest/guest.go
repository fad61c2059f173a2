// Package guest is the program in the sandbox. It serves the host's calls, and outlives the
// connection so that commands and watchers survive a cut link.
//
// A feature adds its service from a file of its own:
//
//	func init() { services = append(services, func(r *wire.Router, sys System) { thing.Serve(r, sys.Trees) }) }
//
// Services reach the machine only through [System], since plain mode runs them on the host.
package guest

import (
	"context"
	"io"
	"runtime"
	"sync/atomic"

	"clawbridge/fsbridge"
	"clawbridge/internal/order"
	"clawbridge/internal/will"
	"clawbridge/internal/wire"
	"clawbridge/runner/forward"
	"clawbridge/runner/process"
	"clawbridge/runner/tools"
)

// A System is the machine that services work on, and what they share.
type System struct {
	// Context ends when the guest does. Work that outlives a call, such as a job, runs under it.
	Context context.Context
	Trees   fsbridge.Trees
	Starter process.Starter
	Ports   forward.Ports
	Feeds   *order.Feeds

	guest *Guest
	will  *will.Will // nil unless the guest resides on the machine, and so can see its processes
}

// Hold keeps the guest from leaving for idleness until release is called, once.
func (sys System) Hold() (release func()) {
	sys.guest.holds.Add(1)
	return func() { sys.guest.holds.Add(-1) }
}

// Ping is a round trip and nothing else.
var Ping = wire.Method[wire.None, wire.None]("ping")

// Goroutines counts the guest's, by which a leak shows.
var Goroutines = wire.Method[wire.None, int]("goroutines")

var services = []func(*wire.Router, System){
	func(r *wire.Router, _ System) {
		Ping.Handle(r, func(context.Context, wire.None) (wire.None, error) { return wire.None{}, nil })
		Goroutines.Handle(r, func(context.Context, wire.None) (int, error) { return runtime.NumGoroutine(), nil })
	},
	func(r *wire.Router, sys System) { process.Handle(r, sys.Starter, sys.Feeds) },
	func(r *wire.Router, sys System) { forward.Serve(r, sys.Ports) },
	func(r *wire.Router, sys System) { tools.Serve(r, sys.guest.tools, sys.Feeds) },
	func(r *wire.Router, sys System) { tools.ServeRaw(r, sys.guest.tools, sys.Feeds) },
	serveRoots,
}

// A Guest serves every service on one machine.
type Guest struct {
	server *wire.Server
	stop   context.CancelFunc
	holds  atomic.Int64
	tools  *tools.Toolbox
}

// New returns a guest for the machine that trees, starter and ports give access to.
func New(trees fsbridge.Trees, starter process.Starter, ports forward.Ports) *Guest {
	return newGuest(System{Trees: trees, Starter: starter, Ports: ports})
}

func newGuest(sys System) *Guest {
	g, router := &Guest{}, &wire.Router{}
	sys.guest, sys.Feeds = g, &order.Feeds{}
	g.tools = tools.New(tools.Machine{Trees: sys.Trees, Starter: sys.Starter, Will: sys.will, Hold: sys.Hold})
	sys.Context, g.stop = context.WithCancel(context.Background())
	for _, serve := range services {
		serve(router, sys)
	}
	g.server = wire.NewServer(router, wire.DefaultTiming)
	return g
}

// Serve runs one link from the host until it breaks.
func (g *Guest) Serve(link io.ReadWriteCloser) error { return g.server.Serve(link) }

// Close ends every call and job.
func (g *Guest) Close() error {
	g.stop()
	defer g.tools.Close()
	return g.server.Close()
}

// Held reports whether a service has work that must outlive its calls; see [System.Hold].
func (g *Guest) Held() bool { return g.holds.Load() > 0 }

func (g *Guest) idle() bool { return g.server.Idle() && !g.Held() }

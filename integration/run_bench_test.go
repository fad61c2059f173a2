package integration

import (
	"fmt"
	"io"
	"net"
	"os"
	"testing"

	"clawbridge/integration/harness"
	"clawbridge/integration/slowlink"
	"clawbridge/integration/sshd"
)

// BenchmarkLink gives the round trip that the targets count from. Timers make it longer than nominal.
func BenchmarkLink(b *testing.B) {
	e := harness.New(b)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	e.Check(err)
	defer listener.Close()
	near, err := net.Dial("tcp", slowlink.Far(b, listener.Addr().String()).Addr())
	e.Check(err)
	defer near.Close()
	far, err := listener.Accept()
	e.Check(err)
	defer far.Close()
	go func() { _, _ = io.Copy(far, far) }()
	harness.Compare(b, "one byte there and back", 51, harness.Contender{Name: "the far link", Work: func() {
		_, err := near.Write([]byte{0})
		e.Check(err)
		_, err = near.Read([]byte{0})
		e.Check(err)
	}})
}

func BenchmarkRun(b *testing.B) {
	harness.EachLink(b, func(b *testing.B, e *harness.Env) {
		peer := e.PeerConfig(true)
		e.Sh("true")
		harness.Compare(b, "warm true", 51,
			harness.Contender{Name: "openclaw", Work: func() { e.Must("run", "--", "true") }},
			harness.Contender{Name: "ssh with a ControlMaster", Work: func() { e.Succeed(e.Program("ssh", "-F", peer, sshd.Alias, "true")) }})
		harness.Compare(b, "100 at once", 3, harness.Contender{Name: "openclaw", Work: func() {
			var waits []func() harness.Result
			for range 100 {
				waits = append(waits, e.Start(e.Command("run", "--", "true")))
			}
			for _, wait := range waits {
				if got := wait(); got.Code != 0 {
					b.Fatalf("%+v", got)
				}
			}
		}})
	})
}

func BenchmarkRunOutput(b *testing.B) {
	e := harness.New(b, harness.SSH)
	peer := e.PeerConfig(true)
	e.Sh("true")
	const size = 1_000_000_000
	count := func(command ...string) func() {
		return func() {
			script := fmt.Sprintf(`"$@" head -c %d /dev/zero | wc -c`, size)
			if got := e.Succeed(e.Program("sh", append([]string{"-c", script, "sh"}, command...)...)); got != fmt.Sprintln(size) {
				b.Fatalf("got %q bytes", got)
			}
		}
	}
	harness.Compare(b, "1 GB through stdout, near", 3,
		harness.Contender{Name: "openclaw", Work: count(harness.Binary, "run", "--")},
		harness.Contender{Name: "ssh", Work: count("ssh", "-F", peer, sshd.Alias)})
	harness.Note(b, "peak memory: daemon %.0f MB, guest %.0f MB", e.PeakMB(e.DaemonPID()), e.PeakMB(e.GuestPID()))
}

func BenchmarkRunFirstLocal(b *testing.B) {
	remote := harness.New(b, harness.SSH)
	peer := remote.PeerConfig(false)
	var e *harness.Env
	harness.Compare(b, "first run, daemon start included", 11,
		harness.Contender{Name: "openclaw", Work: func() { e.Must("run", "--", "true") }, Before: func() {
			e = harness.New(b)
			e.Check(os.Remove(e.State))
		}},
		harness.Contender{Name: "ssh without a ControlMaster", Work: func() { remote.Succeed(remote.Program("ssh", "-F", peer, sshd.Alias, "true")) }})
}

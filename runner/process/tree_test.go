package process

import (
	"math"
	"testing"
	"time"
)

// A command under sudo takes no signal from us. A timeout must not wait for it for ever.
func TestKillingGivesUpOnAProcessOutOfReach(t *testing.T) {
	c := &child{Trace: Trace{PID: math.MaxInt32, Mark: 1}, exited: make(chan struct{})}
	if c.kill(time.Millisecond) {
		t.Error("a process that has not exited counts as killed")
	}
	if close(c.exited); !c.kill(time.Minute) {
		t.Error("a process that has exited does not")
	}
}

package docker

import (
	"context"
	"time"

	"github.com/docker/docker/api/types/container"

	"clawbridge/policy"
	"clawbridge/runner"
)

// A Service is a container that runs its image's own program, with the guest beside it. It has a
// sandbox's limits and binds, but holds nobody's work: it has no workspace unless that is bound, and
// is replaced as soon as its settings change. [Backend] finds and removes it.
type Service struct {
	Env []string
	// Prepare runs before a container is made.
	Prepare func(context.Context, *Engine) error
}

// Open is as [Backend.Open].
func (s Service) Open(ctx context.Context, spec *policy.Spec, caller runner.Caller) (runner.Machine, error) {
	return open(ctx, spec, caller, &s)
}

// WhyStopped explains a service's container that has stopped, or does so within a moment. For any
// other it returns nil. Its program may fail before the guest can be entered.
func WhyStopped(ctx context.Context, spec *policy.Spec, caller runner.Caller) error {
	engine, err := connectFor(ctx, caller)
	if err != nil {
		return nil
	}
	defer engine.Close()
	moment, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	name := nameOf(spec)
	stopped, failed := engine.ContainerWait(moment, name, container.WaitConditionNotRunning)
	select {
	case <-stopped:
		return (&machine{engine: engine, spec: spec, name: name, id: name}).whyStopped(ctx)
	case <-failed:
		return nil
	}
}

package docker

import (
	"context"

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

package plugin

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"clawbridge/internal/daemon"
	"clawbridge/policy"
)

// attachments matches the files of chat messages, which OpenClaw puts on the host before a turn.
const attachments = "media/inbound/openclaw-staged-*/*"

// sendAttachments brings new ones to a workspace that does not follow the host's by itself. A turn
// can do without them, so a failure is only a notice, and the next turn tries again.
func (b *bridge) sendAttachments(ctx context.Context, spec *policy.Spec) {
	if spec.WorkspaceMode != policy.WorkspaceRemote {
		return
	}
	all, _ := fs.Glob(os.DirFS(spec.Source()), attachments) // the pattern is sound
	stored, _ := b.attached.Load(spec.ScopeKey)
	sent, _ := stored.([]string)
	fresh := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
		_, known := slices.BinarySearch(sent, name)
		return known
	})
	if len(fresh) == 0 {
		return
	}
	if err := b.push(ctx, spec, fresh); err != nil {
		b.caller.Notice("attachments did not reach the sandbox: " + err.Error())
		return
	}
	slices.Sort(all)
	b.attached.Store(spec.ScopeKey, all)
}

func (b *bridge) push(ctx context.Context, spec *policy.Spec, names []string) error {
	client, err := b.line.Client(ctx, spec)
	if err != nil {
		return err
	}
	outcome, err := daemon.Push.Call(ctx, client, spec, daemon.Paths{Names: names})
	if err == nil && len(outcome.Failed) > 0 {
		err = fmt.Errorf("%s: %s", outcome.Failed[0].Path, outcome.Failed[0].Reason)
	}
	return err
}

package daemon

import (
	"context"

	"clawbridge/fsbridge"
	"clawbridge/internal/wire"
	"clawbridge/runner"
	"clawbridge/sync/stage"
)

// AddMedia copies files into the workspace's media/inbound.
var AddMedia = Op[[]stage.MediaFile, AddedMedia]("media.add")

// AddedMedia has the paths of the files that arrived, also when a later one failed.
type AddedMedia struct {
	Paths []fsbridge.Path
	Err   *wire.Error
}

func init() { features = append(features, newStaging) }

func newStaging(d *daemon) hooks {
	stager := stage.New()
	AddMedia.handle(d, func(ctx context.Context, c *call, files []stage.MediaFile) (AddedMedia, error) {
		sb, err := c.enter(ctx)
		if err != nil {
			return AddedMedia{}, err
		}
		paths, err := stager.Media(ctx, staged(sb), c.views(sb), files, func(done, total int64) { c.Progress("adding media", done, total) })
		return AddedMedia{paths, wire.ErrorOf(err)}, nil
	})
	return hooks{
		// A backend mounts the skills that it finds on the host when it starts. Other workspaces get
		// theirs once they exist.
		stage: func(ctx context.Context, c *call, sb *runner.Sandbox) error {
			if !getsFurnished(sb) {
				return nil
			}
			if err := stage.Private(ctx, sb.Spec); err != nil || !staged(sb).OnHost() {
				return err
			}
			return stager.Skills(ctx, staged(sb), c.Notice)
		},
		furnish: func(ctx context.Context, c *call, sb *runner.Sandbox) error {
			if !getsFurnished(sb) || staged(sb).OnHost() {
				return nil
			}
			return stager.Skills(ctx, staged(sb), c.Notice)
		},
		forget: func(ctx context.Context, _ *call, sb *runner.Sandbox) error { return stager.Forget(ctx, staged(sb)) },
		stop:   func(context.Context, bool) error { return stager.Close() },
	}
}

func staged(sb *runner.Sandbox) stage.Sandbox {
	return stage.Sandbox{Key: sb.Key, Spec: sb.Spec, Conn: sb.Conn, Workspace: sb.Layout.Workspace}
}

// getsFurnished is false for the host and for a node, which are given nothing.
func getsFurnished(sb *runner.Sandbox) bool { return sb.Spec.Sandboxed && sb.Spec.Node == "" }

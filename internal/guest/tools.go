package guest

import (
	"context"

	"clawbridge/internal/wire"
	"clawbridge/runner/tools"
)

func init() {
	services = append(services, func(r *wire.Router, sys System) {
		box := tools.New(sys.Trees, sys.Starter)
		box.HoldWith(sys.Hold)
		context.AfterFunc(sys.Context, box.Close)
		tools.Serve(r, box, sys.Feeds)
		tools.ServeRaw(r, box, sys.Feeds)
	})
}

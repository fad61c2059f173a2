package guest

import (
	"clawbridge/internal/wire"
	"clawbridge/runner/process"
	"clawbridge/sync/replica"
)

func init() {
	services = append(services, func(r *wire.Router, sys System) {
		// A job holds the guest, also for a while after it has ended.
		replica.Serve(r, sys.Trees, sys.Feeds, func() bool { return sys.guest.Held() && process.HasChildren() })
	})
}

package guest

import (
	"clawbridge/fsbridge/mount/serve"
	"clawbridge/internal/wire"
)

func init() {
	services = append(services, func(r *wire.Router, sys System) { serve.Serve(r, sys.Trees, sys.Feeds) })
}

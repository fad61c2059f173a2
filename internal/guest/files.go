package guest

import (
	"clawbridge/fsbridge/remotefs"
	"clawbridge/internal/wire"
)

func init() {
	services = append(services, func(r *wire.Router, sys System) { remotefs.Serve(r, sys.Trees) })
}

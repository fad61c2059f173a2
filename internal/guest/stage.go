package guest

import (
	"clawbridge/internal/wire"
	"clawbridge/sync/stage/place"
)

func init() {
	services = append(services, func(r *wire.Router, sys System) { place.Serve(r, sys.Trees, sys.Feeds) })
}

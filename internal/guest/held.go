package guest

// Held reports whether a service has work that must outlive its calls; see [System.Hold].
func (g *Guest) Held() bool { return g.holds.Load() > 0 }

package runner

import "clawbridge/internal/wire"

// Live returns the connections that have a session.
func (p *Pool) Live() (live []wire.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.connections {
		if c.client.Live() {
			live = append(live, c.client)
		}
	}
	return live
}

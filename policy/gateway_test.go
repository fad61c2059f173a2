package policy

import "testing"

// OpenClaw sandboxes a guest's turn whatever the config says, read-only and apart from the owner's.
func TestTheGatewaysDecisionBeatsTheConfig(t *testing.T) {
	w := newWorld(t)
	const config = `{agents: {defaults: {sandbox: {mode: "off", scope: "shared", workspaceAccess: "rw", ssh: {target: "box"}}}}}`
	gateway := &Gateway{ScopeKey: scopeKeyOf("agent:gone:principal:1", w.workspace), Access: AccessRO}
	spec := w.spec(config, Options{Backend: "ssh", Agent: AgentOf(gateway.ScopeKey), Gateway: gateway})
	owners := w.spec(config, Options{Backend: "ssh"})
	if !spec.Sandboxed || spec.Access != AccessRO || spec.Scope == ScopeShared || spec.AgentID != "gone" ||
		spec.SSH.RuntimeID == owners.SSH.RuntimeID || spec.Source() == owners.Source() {
		t.Errorf("got %+v", spec)
	}
	gateway.Access = "append"
	_, err := w.resolve(config, Options{Backend: "ssh", Gateway: gateway})
	wantError(t, err, "unknown workspace access")
}

package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"clawbridge/internal/fault"
)

// hidden stands in [Explain] for a value that may be a secret.
const hidden = "(hidden)"

// readBackends reads every backend's settings, and holds only the session's own to account.
func (r *resolver) readBackends(sandbox section) {
	s := r.spec
	if s.Scope == ScopeShared { // one sandbox cannot have each agent's settings
		for _, name := range []string{"docker", "ssh", "browser", "prune"} {
			if own := sandbox.layers[0].at(name); own.set() && s.Sandboxed {
				r.warn("%s is ignored, since the scope is shared", own.path)
			}
		}
		sandbox.layers = sandbox.layers[1:]
	}
	sandbox = sandbox.onlyIf(s.Sandboxed)
	docker := sandbox.sub("docker")
	r.readEnv(docker)
	r.readBinds(docker)
	r.readDocker(docker.onlyIf(s.Backend == BackendDocker))
	r.readBrowser(sandbox.sub("browser"), docker)
	r.readSandboxSSH(sandbox.sub("ssh").onlyIf(s.Backend == BackendSSH))
	r.readOpenShell(r.global(openShellSettings).onlyIf(s.Runtime() == BackendOpenShell))
	prune := sandbox.sub("prune")
	s.Prune = Prune{prune.duration("idleHours", 24, time.Hour), prune.duration("maxAgeDays", 7, 24*time.Hour)}

	if s.Sandboxed && s.Backend != BackendDocker {
		for _, l := range docker.layers {
			for _, key := range l.keys() {
				if key != "env" && (s.Backend != BackendLocal || key != "binds" && !strings.HasPrefix(key, "dangerously")) {
					r.warn("%s is ignored on the %s backend", l.child(key).path, s.Backend)
				}
			}
		}
	}
}

func (r *resolver) readEnv(docker section) {
	if docker.idle {
		return
	}
	env := map[string]string{}
	if global := docker.layers[len(docker.layers)-1].at("env"); !global.set() {
		env["LANG"] = note(docker, "env.LANG", layer{global.at("LANG"), FromDefault}, "C.UTF-8")
	}
	for name, from := range sorted(docker.entries("env")) {
		env[name] = docker.expandLoosely(from.node)
		note(docker, "env."+name, from, hidden)
	}
	r.spec.Env = env
}

func (r *resolver) readBinds(docker section) {
	s := r.spec
	if from := docker.find("binds"); s.Runtime() == BackendOpenShell {
		for _, l := range docker.layers {
			if from.node = l.at("binds"); len(from.items()) > 0 {
				r.report(from.path, fault.WithFix(errors.New("the openshell backend has no binds"), "remove %s", from.path))
			}
		}
	}
	if docker = docker.onlyIf(s.Backend == BackendDocker || s.Backend == BackendLocal); docker.idle {
		return
	}
	s.Docker.Binds = docker.binds()
	docker = docker.onlyIf(len(s.Docker.Binds) > 0)
	s.Guard.ReservedTargets = docker.boolean("dangerouslyAllowReservedContainerTargets", false)
	const external = "dangerouslyAllowExternalBindSources"
	switch from := docker.find(external); note(docker, external, from, from.value) {
	case true:
		s.Guard.Sources = SourcesAnywhere
	case false:
		s.Guard.Sources = SourcesWorkspace
	}
}

// binds are the global ones, then the agent's. Of two on one target, the later stays.
func (s section) binds() []Bind {
	var all []Bind
	last := map[string]int{}
	for _, l := range slices.Backward(s.layers) {
		for _, item := range l.at("binds").items() {
			text := s.expand(item)
			if bind, err := parseBind(text); err == nil { // else the schema or expand has reported it
				note(s, fmt.Sprintf("binds[%d]", len(all)), layer{item, l.origin}, text)
				last[bind.Target] = len(all)
				all = append(all, bind)
			}
		}
	}
	var binds []Bind
	for i, bind := range all {
		if last[bind.Target] == i {
			binds = append(binds, bind)
		}
	}
	return binds
}

func (r *resolver) readDocker(docker section) {
	d := &r.spec.Docker
	d.Image = docker.text("image", "openclaw-sandbox:bookworm-slim")
	d.ContainerPrefix = docker.text("containerPrefix", "openclaw-sbx-")
	d.Workdir = path.Clean(docker.text("workdir", "/workspace"))
	if r.spec.Backend != BackendDocker {
		d.Workdir = "/workspace"
	}
	d.ReadOnlyRoot = docker.boolean("readOnlyRoot", true)
	d.Network = docker.network("none", docker)
	d.Tmpfs = docker.texts("tmpfs", "/tmp", "/var/tmp", "/run")
	d.CapDrop = docker.texts("capDrop", "ALL")
	d.User = docker.text("user", "")
	d.PidsLimit = int64(docker.number("pidsLimit", 0))
	d.CPUs = docker.number("cpus", 0)
	d.Memory, d.MemorySwap = docker.size("memory"), docker.size("memorySwap")
	d.GPUs = docker.text("gpus", "")
	d.SeccompProfile = docker.trustedPath("seccompProfile")
	d.AppArmorProfile = docker.text("apparmorProfile", "")
	d.DNS, d.ExtraHosts = docker.texts("dns"), docker.texts("extraHosts")

	setup := docker.find("setupCommand")
	lines := setup.items()
	if _, ok := setup.value.(string); ok {
		lines = []node{setup.node}
	}
	var written, expanded []string
	for _, line := range lines {
		written, expanded = append(written, line.value.(string)), append(expanded, docker.expandLoosely(line))
	}
	note(docker, "setupCommand", setup, strings.Join(written, "\n")) // a variable may hold a secret
	if d.SetupCommand = strings.Join(expanded, "\n"); d.SetupCommand != "" {
		d.SetupDigest = sha(d.SetupCommand)
	}

	for name, from := range sorted(docker.entries("ulimits")) {
		if d.Ulimits == nil {
			d.Ulimits = map[string]Ulimit{}
		}
		d.Ulimits[name] = docker.ulimit(from.node)
		note(docker, "ulimits."+name, from, fmt.Sprintf("%d:%d", d.Ulimits[name].Soft, d.Ulimits[name].Hard))
	}
}

func (s section) network(fallback string, docker section) string {
	const join = "dangerouslyAllowContainerNamespaceJoin"
	network := s.text("network", fallback)
	if from := docker.find(join); !s.idle && strings.HasPrefix(strings.ToLower(network), "container:") && from.value != true {
		s.r.report(s.find("network").path, fault.WithFix(
			ErrNetworkContainer.Errorf("joining another container's network is blocked"), "use a bridge network, or set %s", from.path))
	}
	return network
}

func (s section) size(key string) int64 {
	if _, ok := s.find(key).value.(string); ok {
		size, _ := parseSize(s.text(key, "")) // the schema has checked it
		return size
	}
	return int64(s.number(key, 0))
}

func (s section) ulimit(n node) Ulimit {
	if both, ok := n.value.(float64); ok {
		return Ulimit{int64(both), int64(both)}
	}
	if n.object() == nil {
		limit, _ := parseUlimit(s.expand(n)) // the schema has checked it
		return limit
	}
	soft, hard := n.at("soft").value, n.at("hard").value
	if soft == nil && hard == nil {
		s.r.report(n.path, errors.New("needs soft or hard"))
		return Ulimit{}
	}
	return Ulimit{int64(cmp.Or(soft, hard).(float64)), int64(cmp.Or(hard, soft).(float64))}
}

func (r *resolver) readBrowser(browser, docker section) {
	s, b := r.spec, &r.spec.Browser
	b.Enabled = browser.boolean("enabled", false)
	if b.Enabled && s.Sandboxed && s.Backend != BackendDocker {
		r.warn("%s: the %s backend has no browser", browser.find("enabled").path, s.Backend)
	}
	container := browser.onlyIf(b.Enabled && s.Backend == BackendDocker)
	b.Headless = container.boolean("headless", false)
	b.NoVNC = container.boolean("noVncEnabled", true, "enableNoVnc")
	b.AutoStart = container.boolean("autoStart", true)
	b.AutoStartTimeout = container.duration("autoStartTimeoutMs", 12000, time.Millisecond)
	b.Image = container.text("image", "openclaw-sandbox-browser:bookworm-slim")
	b.ContainerPrefix = container.text("containerPrefix", "openclaw-sbx-browser-")
	b.Network = container.network("openclaw-sandbox-browser", docker)
	b.CDPPort = int(container.number("cdpPort", 9222))
	b.VNCPort = int(container.number("vncPort", 5900))
	b.NoVNCPort = int(container.number("noVncPort", 6080))
	b.CDPSourceRange = container.text("cdpSourceRange", "")
	if b.Binds = s.Docker.Binds; container.find("binds").set() {
		b.Binds = container.binds()
	}

	own := r.global(ownSettings)
	control := section{r: r, name: browser.name, layers: append(slices.Clone(browser.layers), own.layers...)}
	b.Evaluate = r.root.at("browser.evaluateEnabled").value != false
	b.AllowHostControl = browser.boolean("allowHostControl", false)
	if from := own.find("hostBrowser"); from.set() {
		b.HostBrowser = strings.TrimSpace(own.expandLoosely(from.node))
		note(control, "hostBrowser", from, hidden)
	}
	if control.find("allowedControlUrls").set() {
		b.AllowedControlURLs = control.texts("allowedControlUrls")
	}
	if control.find("allowedControlHosts").set() {
		b.AllowedControlHosts = control.texts("allowedControlHosts")
	}
	if from := control.find("allowedControlPorts"); from.set() {
		b.AllowedControlPorts = []int{}
		for _, port := range from.items() {
			b.AllowedControlPorts = append(b.AllowedControlPorts, int(port.value.(float64)))
		}
		note(control, "allowedControlPorts", from, b.AllowedControlPorts)
	}
}

func (r *resolver) readSandboxSSH(ssh section) {
	s := r.spec
	target := r.opts.SSH
	if target == "" {
		target = ssh.text("target", "")
	} else if err := checkTarget(note(ssh, "target", byFlag("--ssh"), target)); err != nil {
		r.report("--ssh", err)
	}
	runtimeID := s.SSH.RuntimeID
	s.SSH = ssh.ssh(target)
	s.SSH.RuntimeID = runtimeID
	if key := ssh.find("target").path; s.SSH.Target == "" && !ssh.idle {
		r.report(key, fault.WithFix(errors.New("the ssh backend needs a target"), "pass --ssh [user@]host[:port], or set %s", key))
	}
}

func (s section) ssh(target string) SSH {
	ssh := SSH{
		Target:                cleanTarget(target),
		Command:               s.program("command", "ssh"),
		WorkspaceRoot:         path.Clean(s.text("workspaceRoot", "/tmp/openclaw-sandboxes")),
		StrictHostKeyChecking: s.boolean("strictHostKeyChecking", true),
		UpdateHostKeys:        s.boolean("updateHostKeys", true),
		Identity:              s.material("identity"),
		Certificate:           s.material("certificate"),
		KnownHosts:            s.material("knownHosts"),
	}
	if ssh.Command == "ssh" {
		ssh.Command = ""
	}
	return ssh
}

func (s section) material(name string) Material {
	if s.idle {
		return Material{}
	}
	if secret := s.secret(name + "Data"); secret != nil {
		return Material{Data: secret}
	}
	return Material{File: s.trustedPath(name + "File")}
}

func (r *resolver) readOpenShell(settings section) {
	settings.name = "openshell"
	if enabled := r.root.at("plugins.entries.openshell.enabled"); enabled.value == false && !settings.idle {
		r.report(enabled.path, fault.WithFix(errors.New("is false, but the backend is openshell"), "set %s to true", enabled.path))
	}
	o := &r.spec.OpenShell
	o.Command = settings.program("command", "openshell")
	o.From = settings.text("from", "openclaw")
	o.Gateway = settings.text("gateway", "")
	o.GatewayEndpoint = settings.text("gatewayEndpoint", "")
	o.Workspace = settings.text("workspace", "")
	o.Policy = settings.trustedPath("policy")
	seen := map[string]bool{"": true}
	for _, provider := range settings.texts("providers") {
		if provider = strings.TrimSpace(provider); !seen[provider] {
			o.Providers, seen[provider] = append(o.Providers, provider), true
		}
	}
	o.GPU = settings.boolean("gpu", false)
	o.AutoProviders = settings.boolean("autoProviders", true)
	o.RemoteWorkspaceDir = path.Clean(settings.text("remoteWorkspaceDir", "/sandbox"))
	o.RemoteAgentWorkspaceDir = path.Clean(settings.text("remoteAgentWorkspaceDir", "/agent"))
	o.Timeout = settings.duration("timeoutSeconds", 120, time.Second)
}

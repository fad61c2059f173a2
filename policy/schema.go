package policy

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"strings"
	"sync"

	"github.com/docker/go-units"
)

const (
	ownSettings       = "plugins.entries.clawbridge.config"
	openShellSettings = "plugins.entries.openshell.config"
)

// configSchema checks every key that we read, for all agents, so that reading can trust the types.
var configSchema = sync.OnceValue(func() check {
	texts, sandbox, tools := listOf(anyText), sandboxSchema(), toolsSchema()
	misplaced := func(c *config, n node) {
		c.report(n.path, errors.New("is not read here; it belongs at agents.defaults.sandbox"))
	}
	agent := fields{"id": anyText, "default": boolean, "workspace": anyText, "skills": texts, "sandbox": sandbox, "tools": tools}
	return shared(fields{
		"sandbox": misplaced,
		"agents": shared(fields{
			"sandbox":  misplaced,
			"defaults": shared(fields{"workspace": anyText, "skills": texts, "sandbox": sandbox}),
			"entries":  mapOf(shared(agent)),
			"list":     listOf(shared(agent, required("id"))),
		}),
		"tools":   tools,
		"session": shared(fields{"mainKey": anyText, "scope": anyText}),
		"env":     either[flaw](anyText, anything),
		"secrets": shared(fields{"providers": mapOf(providerSchema())}),
		"skills": shared(fields{
			"entries":      mapOf(shared(fields{"enabled": boolean, "env": mapOf(anything), "apiKey": anything})),
			"allowBundled": texts,
			"load":         shared(fields{"extraDirs": texts}),
		}),
		"plugins": shared(fields{"entries": shared(fields{
			"openshell":  shared(fields{"enabled": boolean, "config": openShellSchema()}),
			"clawbridge": shared(fields{"enabled": boolean, "config": ownSchema()}),
		})}),
	})
})

func sandboxSchema() check {
	count := integer(0, maxInteger)
	return ours(fields{
		"mode":                   text(oneOf("off", "non-main", "all")),
		"backend":                anyText, // OpenClaw has others, and another agent may use them
		"scope":                  text(oneOf("agent", "session", "shared")),
		"perSession":             boolean,
		"workspaceAccess":        text(oneOf("none", "ro", "rw")),
		"workspaceRoot":          anyText,
		"sessionToolsVisibility": anyText,
		"docker":                 dockerSchema(),
		"ssh":                    sshSchema(),
		"browser":                browserSchema(),
		"prune":                  ours(fields{"idleHours": count, "maxAgeDays": count}),
	})
}

func dockerSchema() check {
	texts, limit := listOf(anyText), integer(-1, maxInteger)
	size := either[string](text(func(value string) error { _, err := parseSize(value); return err }), limit)
	ulimit := either[map[string]any](ours(fields{"soft": limit, "hard": limit}),
		either[string](text(func(value string) error { _, err := parseUlimit(value); return err }), limit))
	return ours(fields{
		"image": anyText, "containerPrefix": anyText, "user": anyText, "gpus": anyText,
		"tmpfs": texts, "capDrop": texts, "dns": texts, "extraHosts": texts,
		"memory": size, "memorySwap": size,
		"workdir":         text(absolutePath),
		"readOnlyRoot":    boolean,
		"network":         text(checkNetwork),
		"env":             checkEnv,
		"setupCommand":    either[[]any](texts, anyText),
		"pidsLimit":       integer(1, maxInteger),
		"cpus":            number("a number above 0", func(value float64) bool { return value > 0 }),
		"seccompProfile":  text(confined(ErrSeccompUnconfined.Errorf)),
		"apparmorProfile": text(confined(ErrAppArmorUnconfined.Errorf)),
		"ulimits":         mapOf(ulimit),
		"binds":           listOf(text(checkBind)),

		"dangerouslyAllowExternalBindSources":      boolean,
		"dangerouslyAllowReservedContainerTargets": boolean,
		"dangerouslyAllowContainerNamespaceJoin":   boolean,
	})
}

func sshSchema() check {
	secret := either[map[string]any](ours(fields{
		"source":   text(oneOf("env", "file", "exec", "store")),
		"provider": anyText,
		"id":       anyText,
	}, required("source", "provider", "id")), anyText)
	return ours(fields{
		"target": text(checkTarget), "command": anyText, "workspaceRoot": text(absolutePath),
		"strictHostKeyChecking": boolean, "updateHostKeys": boolean,
		"identityFile": anyText, "certificateFile": anyText, "knownHostsFile": anyText,
		"identityData": secret, "certificateData": secret, "knownHostsData": secret,
	})
}

func browserSchema() check {
	port := integer(1, 65535)
	return ours(withControlLists(fields{
		"enabled": boolean, "headless": boolean, "allowHostControl": boolean, "autoStart": boolean,
		"noVncEnabled": boolean, "enableNoVnc": boolean,
		"image": anyText, "containerPrefix": anyText,
		"cdpPort": port, "vncPort": port, "noVncPort": port,
		"network":            text(checkNetwork),
		"autoStartTimeoutMs": integer(1, maxInteger),
		"binds":              listOf(text(checkBind)),
		"cdpSourceRange": text(requires("a range such as 172.21.0.1/32", func(value string) bool {
			_, err := netip.ParsePrefix(strings.TrimSpace(value))
			return err == nil || value == ""
		})),
	}))
}

func withControlLists(known fields) fields {
	maps.Copy(known, fields{
		"allowedControlUrls": listOf(anyText), "allowedControlHosts": listOf(anyText),
		"allowedControlPorts": listOf(integer(1, 65535)),
	})
	return known
}

func toolsSchema() check {
	texts, positive := listOf(anyText), integer(1, maxInteger)
	lists := ours(fields{"allow": texts, "alsoAllow": texts, "deny": texts}, exclusive("allow", "alsoAllow"))
	exec := fields{
		"host":         text(oneOf("auto", "sandbox", "gateway", "node")),
		"mode":         text(oneOf("deny", "allowlist", "ask", "auto", "full")),
		"security":     text(oneOf("deny", "allowlist", "full")),
		"ask":          text(oneOf("off", "on-miss", "always")),
		"node":         anyText,
		"pathPrepend":  texts,
		"applyPatch":   ours(fields{"enabled": boolean, "workspaceOnly": boolean, "allowModels": texts}),
		"backgroundMs": positive, "timeoutSeconds": positive, "timeoutSec": positive, "cleanupMs": positive,
	}
	for gateways := range strings.FieldsSeq(`notifyOnExit notifyOnExitEmptySuccess safeBins safeBinTrustedDirs
		safeBinProfiles strictInlineEval commandHighlighting grantExpiryDays reviewer approvalRunningNoticeMs`) {
		exec[gateways] = anything
	}
	return shared(fields{
		"allow": texts, "alsoAllow": texts, "deny": texts,
		"profile":       text(oneOf("minimal", "coding", "messaging", "full")),
		"sandbox":       ours(fields{"tools": lists}),
		"toolsBySender": mapOf(lists),
		"elevated":      ours(fields{"enabled": boolean, "allowFrom": mapOf(listOf(either[float64](anything, anyText)))}),
		"exec":          ours(exec, exclusive("mode", "security", "ask")),
		"fs":            ours(fields{"workspaceOnly": boolean}),
	}, exclusive("allow", "alsoAllow"))
}

func providerSchema() check {
	texts, positive := listOf(anyText), integer(1, maxInteger)
	return shared(fields{
		"source": anyText, "path": anyText, "command": anyText, "mode": anyText, "jsonOnly": boolean,
		"allowlist": texts, "args": texts, "passEnv": texts, "trustedDirs": texts, "env": mapOf(anyText),
		"timeoutMs": positive, "noOutputTimeoutMs": positive, "maxBytes": positive, "maxOutputBytes": positive,
	})
}

func openShellSchema() check {
	remoteDir := text(requires("a path under /sandbox or /agent", func(value string) bool {
		return withinAny(path.Clean(strings.TrimSpace(value)), []string{"/sandbox", "/agent"})
	}))
	return ours(fields{
		"command": anyText, "from": anyText, "gateway": anyText, "gatewayEndpoint": anyText,
		"workspace": anyText, "policy": anyText, "gpu": boolean, "autoProviders": boolean,
		"remoteWorkspaceDir": remoteDir, "remoteAgentWorkspaceDir": remoteDir,
		"mode":           text(oneOf("mirror", "remote")),
		"providers":      listOf(anyText),
		"timeoutSeconds": number("a number, 1 or more", func(value float64) bool { return value >= 1 }),
	})
}

func ownSchema() check {
	return ours(withControlLists(fields{
		"backend":       text(knownBackend),
		"workspaceMode": text(oneOf("bind", "remote", "mirror")),
		"ignore":        listOf(anyText),
		"gitignore":     boolean,
		"guest":         boolean,
		"nodes":         mapOf(either[map[string]any](sshSchema(), text(checkTarget))),
		"hostBrowser":   anyText,
		"mediaMaxBytes": integer(1, maxInteger),
	}))
}

func knownBackend(name string) error { return oneOf("docker", "ssh", "openshell", "local")(name) }

func absolutePath(value string) error {
	return requires("an absolute path", path.IsAbs)(strings.TrimSpace(value))
}

func checkBind(value string) error {
	_, err := parseBind(value)
	return err
}

func checkNetwork(value string) error {
	if strings.EqualFold(strings.TrimSpace(value), "host") {
		return ErrNetworkHost.Errorf(`network "host" is blocked, since it opens the host's own services; use "bridge"`)
	}
	return nil
}

func confined(errorf func(string, ...any) error) func(string) error {
	return func(value string) error {
		if strings.EqualFold(strings.TrimSpace(value), "unconfined") {
			return errorf(`"unconfined" is blocked; name a profile, or remove the key for the engine's default`)
		}
		return nil
	}
}

func checkEnv(c *config, n node) {
	mapOf(text(func(value string) error {
		if strings.ContainsRune(value, 0) {
			return errors.New("a variable cannot hold a NUL")
		}
		return nil
	}))(c, n)
	for _, name := range n.keys() {
		if !isEnvName(name) {
			c.report(n.child(name).path, errors.New("a variable's name is letters, digits and _, and starts with no digit"))
		}
	}
}

// cleanTarget drops the "ssh " of a pasted command line.
func cleanTarget(value string) string {
	return strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(value), "ssh "))
}

// checkTarget keeps a target from being taken for an option of ssh.
func checkTarget(value string) error {
	return requires("[user@]host[:port]", func(target string) bool {
		return !strings.HasPrefix(target, "-") && !strings.Contains(target, "@-") &&
			!strings.ContainsFunc(target, func(r rune) bool { return r <= ' ' })
	})(cleanTarget(value))
}

func parseSize(value string) (int64, error) {
	if value = strings.TrimSpace(value); value == "-1" {
		return -1, nil
	}
	size, err := units.RAMInBytes(value)
	if err != nil || size < 0 {
		return 0, fmt.Errorf("must be a size such as 512m or 2g, not %q", value)
	}
	return size, nil
}

func parseUlimit(value string) (Ulimit, error) {
	limit, err := units.ParseUlimit("nofile=" + strings.TrimSpace(value)) // any name will do
	if err != nil {
		return Ulimit{}, fmt.Errorf("must be a number or SOFT:HARD with the smaller first, not %q", value)
	}
	return Ulimit{limit.Soft, limit.Hard}, nil
}

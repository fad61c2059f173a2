package policy

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"clawbridge/internal/fault"
)

func (w *world) secret(data, provider string) (string, error) {
	s, err := w.resolve(sandboxed(`backend: "ssh", ssh: {target: "box", identityData: `+data+`}`,
		`secrets: {providers: {p: {`+provider+`}}}`), Options{})
	if err != nil {
		return "", err
	}
	text, err := s.SSH.Identity.Data.Resolve(w.tb.Context(), w.environ)
	if err != nil && !errors.Is(err, fault.Unavailable) {
		w.tb.Errorf("%v is not of class unavailable", err)
	}
	return string(text), err
}

func TestSecrets(t *testing.T) {
	w := newWorld(t)
	w.setenv("KEY=s3cret", "PASSED=s3", "WITHHELD=x")
	w.write("$HOME/.openclaw/.env", "SAVED=s3cret")
	w.write("$OUTSIDE/json", "\ufeff"+`{"a/b": [{"~": "s3cret"}]}`)
	w.write("$OUTSIDE/single", "s3cret\r\n")
	w.link("$OUTSIDE/link", "single")
	must(t, os.Chmod(w.write("$OUTSIDE/open", "s3cret"), 0o640))
	must(t, os.Link(w.write("$OUTSIDE/twin", "s3cret"), w.workspace+"/twin"))
	must(t, os.Chmod(w.write("$OUTSIDE/sh", "#!/bin/sh\neval \"$1\"\n"), 0o700))
	must(t, os.Chmod(w.write("$OUTSIDE/shared-sh", "#!/bin/sh\n"), 0o770))
	ref := func(source, id string) string { return `{source: "` + source + `", provider: "p", id: "` + id + `"}` }
	file := func(name string) string { return `source: "file", mode: "singleValue", path: "$OUTSIDE/` + name + `"` }
	run := func(script string) string {
		quoted, err := json.Marshal(script)
		must(t, err)
		return `source: "exec", command: "$OUTSIDE/sh", args: [` + string(quoted) + `], `
	}
	const patient = "timeoutMs: 60000, "
	value, command := ref("file", "value"), ref("exec", "k")
	for _, c := range []struct{ data, provider, failure string }{
		{`"s3cret"`, "", ""},
		{`"${KEY}"`, "", ""},
		{`"$SAVED"`, "", ""},
		{`"${UNSET}"`, "", "UNSET is not set"},
		{`{source: "env", provider: "default", id: "KEY"}`, "", ""},
		{`{source: "env", provider: "q", id: "KEY"}`, "", "secrets.providers.q"},
		{`{source: "env", id: "KEY"}`, "", "provider: is required"},
		{`{source: "store", provider: "default", id: "KEY"}`, "", "only OpenClaw"},
		{ref("env", "KEY"), `source: "env", allowlist: ["KEY"]`, ""},
		{ref("env", "KEY"), `source: "env", allowlist: []`, "allowlist"},
		{ref("env", "KEY"), file("single"), `is "file"`},
		{ref("file", "/a~1b/0/~0"), `source: "file", path: "$OUTSIDE/json"`, ""},
		{ref("file", "/a~1b/1"), `source: "file", path: "$OUTSIDE/json"`, "no string at"},
		{ref("file", "/a"), `source: "file", path: "$OUTSIDE/single"`, "not JSON"},
		{value, file("single"), ""},
		{value, file("single") + ", maxBytes: 3", "larger than"},
		{value, file("link"), "symlink"},
		{value, file("open"), "chmod 600"},
		{value, file("twin"), "hard link"},
		{command, run(`read -r asked; [ "$asked" = '{"ids":["k"],"protocolVersion":1,"provider":"p"}' ] &&
			echo '{"protocolVersion":1,"values":{"k":"'$PASSED$OWN$WITHHELD'"}}'`) + patient + `passEnv: ["PASSED"], env: {OWN: "cret"}`, ""},
		{command, run(`echo s3cret`) + patient + `jsonOnly: false, trustedDirs: ["$OUTSIDE"]`, ""},
		{command, run(`echo s3cret`) + patient, "jsonOnly"},
		{command, run(`echo '{"protocolVersion":1,"errors":{"k":{"message":"s3cret"}}}'`) + patient, "no value for k"},
		{command, run(`echo s3cret; echo s3cret >&2; exit 3`) + patient, "exit status 3"},
		{command, run(`while :; do echo s3cret; done`) + patient + "maxOutputBytes: 99", "more than 99 bytes"},
		{command, run(`sleep 600`) + "timeoutMs: 50, noOutputTimeoutMs: 60000", "no answer within"},
		{command, run(`sleep 600`) + patient + "noOutputTimeoutMs: 50", "no output for"},
		{command, run(`true`) + `trustedDirs: ["$HOME"]`, "trustedDirs"},
		{command, `source: "exec", command: "$OUTSIDE/shared-sh"`, "chmod go-w"},
		{command, `source: "exec", command: "$OUTSIDE/link"`, "symlink"},
		{command, `source: "exec", command: "sh"`, "absolute"},
	} {
		text, err := w.secret(c.data, c.provider)
		if c.failure == "" {
			if text != "s3cret" {
				t.Errorf("%+v: got %q, %v", c, text, err)
			}
		} else if wantError(t, err, "ssh.identityData", c.failure); strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the secret is in %q", err)
		}
	}
}

func TestStoredSecretResolvesOnlyIfItLostNothing(t *testing.T) {
	w := newWorld(t)
	w.setenv("KEY=s3cret")
	stored, err := json.Marshal(w.spec(strings.Replace(fullConfig, `knownHostsFile: "~/hosts"`, `knownHostsData: "${KEY}"`, 1), Options{Backend: "ssh"}))
	must(t, err)
	var s Spec
	must(t, json.Unmarshal(stored, &s))
	for _, lost := range []Material{s.SSH.Identity, s.SSH.Certificate} {
		_, err = lost.Data.Resolve(t.Context(), w.environ)
		wantError(t, err, "not kept")
	}
	text, err := s.SSH.KnownHosts.Data.Resolve(t.Context(), w.environ)
	must(t, err)
	equal(t, "from the environment", string(text), "s3cret")
}

package integration

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"clawbridge/integration/harness"
	"clawbridge/integration/need"
)

// withoutRace skips a test that measures memory, of which the race detector takes ten times as much.
func withoutRace(t *testing.T) {
	if harness.Race() {
		t.Skip("measures memory; .ci/run runs it without the race detector")
	}
}

// memoryCap is on the private writable memory of each process. The daemon, and with it the guest of
// a local sandbox, inherit it from the command that starts them.
const memoryCap = "--data=536870912"

// A cappedEnv runs every command under memoryCap.
type cappedEnv struct{ *harness.Env }

func newCappedEnv(t *testing.T, setups ...harness.Setup) cappedEnv {
	t.Parallel()
	need.Program(t, "prlimit")
	return cappedEnv{harness.New(t, append([]harness.Setup{harness.Local}, setups...)...)}
}

func (e cappedEnv) command(stdin io.Reader, args ...string) *exec.Cmd {
	cmd := e.Program("prlimit", append([]string{memoryCap, harness.Binary}, args...)...)
	cmd.Stdin = stdin
	return cmd
}

// refuses runs a command that must fail, and name the limit.
func (e cappedEnv) refuses(limit string, stdin io.Reader, args ...string) {
	e.T.Helper()
	result := e.Start(e.command(stdin, args...))()
	if said := result.Stdout + result.Stderr; result.Code != 1 && result.Code != 125 || !strings.Contains(said, limit) {
		e.T.Errorf("%.200q: want a refusal that names %q, got exit %d: %.600s", args, limit, result.Code, said)
	}
}

func (e cappedEnv) toolRefuses(limit, tool string, args toolArgs) {
	e.T.Helper()
	e.refuses(limit, strings.NewReader(toolJSON(e.Env, args)), "run", tool, "-")
}

func (e cappedEnv) sh(script string) string {
	e.T.Helper()
	return e.Succeed(e.command(nil, "run", "--", "sh", "-ec", script))
}

// huge makes a file of a terabyte that starts with text, and takes no room.
func (e cappedEnv) huge(path, text string) string {
	e.Check(os.Truncate(e.WriteFile(path, text), 1<<40))
	return path
}

// A repeated byte is a reader without end.
type repeated byte

func (b repeated) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(b)}, len(p))), nil
}

// pngClaiming is the start of an image of that many pixels each way.
func pngClaiming(side uint32) string {
	header := append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte("IHDR"), side), side), 8, 6, 0, 0, 0)
	return "\x89PNG\r\n\x1a\n\x00\x00\x00\x0d" + string(binary.BigEndian.AppendUint32(header, crc32.ChecksumIEEE(header)))
}

// The limits on what a guest sends are in TestAFloodingGuestIsCutOff.
func TestEachLimitRefusesUnderACapOnMemory(t *testing.T) {
	withoutRace(t)
	t.Parallel()
	t.Run("config", func(t *testing.T) {
		e := newCappedEnv(t)
		refuses := func(limit, config string) {
			t.Helper()
			e.refuses(limit, nil, "run", "--config", e.WriteFile(e.Dir+"/c/openclaw.json", config), "--", "true")
		}
		e.refuses("limit of 2 MiB", nil, "run", "--config", e.huge(e.Dir+"/huge.json", "{"), "--", "true")
		e.refuses("not a regular file", nil, "run", "--config", "/dev/zero", "--", "true")
		refuses("limit of 64 levels", strings.Repeat("[", 2_000_000))
		refuses("limit of 1024 bytes", "{"+strings.Repeat("k", 2_000_000)+":1}")
		refuses("limit of 64 MiB", `{env: {A: "`+strings.Repeat("a", 1<<20)+`"}, other: "`+strings.Repeat("${A}", 200_000)+`"}`)
		for i := range 12 {
			e.WriteFile(fmt.Sprint(e.Dir, "/c/chain", i), fmt.Sprintf(`{$include: "chain%d"}`, i+1))
			e.WriteFile(fmt.Sprint(e.Dir, "/c/fan", i), `{$include: [`+strings.Repeat(fmt.Sprintf(`"fan%d",`, i+1), 50*min(9-min(i, 9), 1))+`]}`)
		}
		refuses("limit of 10", `{$include: "chain0"}`)
		refuses("limit of 256 includes", `{$include: "fan0"}`)
		e.WriteFile(e.Dir+"/c/dense", "{other: ["+strings.Repeat("{},", 690_000)+"]}")
		refuses("limit of 8 MiB", `{$include: [`+strings.Repeat(`"dense",`, 200)+`]}`)
		e.huge(e.State+"/.env", "A=")
		e.refuses("limit of 2 MiB", nil, "run", "--", "true")
		e.Check(os.Remove(e.State + "/.env"))
	})
	t.Run("tools", func(t *testing.T) {
		e := newCappedEnv(t, harness.Mode("bind"))
		e.Write("a.txt", "one\n")
		e.Write("lines", strings.Repeat("\n", 30<<20))
		e.Write("vast.png", pngClaiming(100_000))
		e.huge(e.Workspace+"/huge.txt", "one\n")
		e.huge(e.Workspace+"/huge.png", pngClaiming(100))
		edit := []toolArgs{{"oldText": "one", "newText": "two"}}

		e.refuses("limit of 15 MiB", repeated(' '), "run", "write", "-")
		e.refuses("max depth", strings.NewReader(strings.Repeat("[", 99_999)), "run", "write", "-")
		e.refuses("limit of 100000 values", strings.NewReader(`{"action": "send-keys", "keys": [`+strings.Repeat("{},", 5<<20-20)+"{}]}"), "run", "process", "-")
		e.toolRefuses("limit of 100000 values", "edit", toolArgs{"path": "a.txt", "edits": "[" + strings.Repeat("{},", 5<<20-20) + "{}]"})
		e.toolRefuses("256 levels", "write", toolArgs{"path": strings.Repeat("d/", 300) + "f", "content": ""})
		e.toolRefuses("4096 bytes", "read", toolArgs{"path": strings.Repeat("d/", 7<<20)})
		e.toolRefuses("131071 bytes", "exec", toolArgs{"command": strings.Repeat("x", 14<<20)})
		e.toolRefuses("1 to 1000 replacements", "edit", toolArgs{"path": "a.txt", "edits": slices.Repeat(edit, 1001)})
		e.toolRefuses("32 MiB", "edit", toolArgs{"path": "huge.txt", "edits": edit})
		e.toolRefuses("1000000 lines", "edit", toolArgs{"path": "lines", "edits": edit})
		e.toolRefuses("1000000 lines", "apply_patch", toolPatch("*** Add File: new\n"+strings.Repeat("+\n", 5<<20-100)+"+"))
		e.toolRefuses("at most 2000 files", "apply_patch", toolPatch(strings.Repeat("*** Delete File: a.txt\n", 500_000)+"*** Delete File: a.txt"))
		e.toolRefuses("15 MiB", "read", toolArgs{"path": "huge.png"})
		e.toolRefuses("50 megapixels", "read", toolArgs{"path": "vast.png"})
		e.refuses("limit of", nil, "media", "add", "huge.txt")
		e.refuses("60 MiB", io.MultiReader(strings.NewReader(`{"method": "`), repeated('x')), "mcp")
		if e.sh("cat a.txt") != "one\n" {
			t.Error("a refused call changed the file")
		}
	})
	t.Run("output", func(t *testing.T) {
		e := newCappedEnv(t)
		call := func(tool string, args toolArgs) (reply toolReply) {
			e.Check(json.Unmarshal([]byte(e.Succeed(e.command(nil, "run", tool, toolJSON(e.Env, args)))), &reply))
			return reply
		}
		call("exec", toolArgs{"command": "true"})
		job := toolStart(e.Env, toolArgs{"command": "yes " + strings.Repeat("x", 1023) + " | head -c 600000000"})
		toolAwaitEnd(e.Env, job)
		var log strings.Builder
		for line := 64 << 10; line < 66<<10 && !strings.Contains(log.String(), "dropped here"); line += 25 {
			log.WriteString(call("process", toolArgs{"action": "log", "sessionId": job, "offset": line, "limit": 25}).text())
		}
		if !strings.Contains(log.String(), "dropped here: a log holds 64 MiB") {
			t.Errorf("the log does not say where it was cut: %.300s", strings.ReplaceAll(log.String(), "x", ""))
		}
	})
	t.Run("workspace", func(t *testing.T) {
		e := newCappedEnv(t, harness.Mode("mirror"))
		e.sh(`mkdir -p "$(printf 'd/%.0s' $(seq 300))"; truncate -s 5T vast; echo fine > fine`)
		status := e.Succeed(e.command(nil, "sync", "status"))
		for _, limit := range []string{"256 levels", "4 TiB"} {
			if !strings.Contains(status, limit) || e.Read("fine") != "fine\n" {
				t.Errorf("want the rest copied, and %q named: %s", limit, status)
			}
		}
		e.Write(".openclawignore", strings.Repeat("pattern\n", 1<<20))
		e.refuses("1 MiB", nil, "sync")
		e.Check(os.Remove(e.Workspace + "/.openclawignore"))
	})
	t.Run("skills", func(t *testing.T) {
		e := newCappedEnv(t)
		e.huge(e.State+"/skills/long/SKILL.md", "---\nname: long\n---\n")
		e.WriteFile(e.State+"/skills/wordy/SKILL.md", "---\nmetadata: "+strings.Repeat("[", 900_000)+"\n---\n")
		e.WriteFile(e.State+"/skills/heavy/SKILL.md", "---\nname: heavy\n---\n")
		e.huge(e.State+"/skills/heavy/data", "")
		result := e.Start(e.command(nil, "run", "--", "true"))()
		for _, limit := range []string{"1 MiB", "32 KiB", "256 MiB"} {
			if result.Code != 0 || !strings.Contains(result.Stderr, limit) {
				t.Errorf("want the command run, and %q named: %+v", limit, result)
			}
		}
	})
}

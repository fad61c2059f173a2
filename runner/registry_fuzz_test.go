package runner_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"testing"

	"clawbridge/internal/fault"
	"clawbridge/policy"
	"clawbridge/runner"
)

// A record is either refused with a fix and never written over, or it is listed and outlasts an update.
func FuzzRegistry(f *testing.F) {
	whole, _ := json.Marshal(runner.Record{Version: 1, Spec: &policy.Spec{Backend: policy.BackendSSH}, Incarnation: "first"})
	for _, seed := range []string{string(whole), `{"version": 2, "spec": []}`, `{"version": 1, "spec": null}`, `{"version": 1, "spec": {}, "created": "2027-01-02T03:04:05+01:00"}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		dir := t.TempDir()
		if err := os.WriteFile(dir+"/box.json", text, 0o600); err != nil {
			t.Fatal(err)
		}
		before, err := runner.NewRegistry(dir).Get("box")
		if errors.Is(err, fs.ErrNotExist) && len(text) == 0 {
			return
		}
		listed, listErr := runner.NewRegistry(dir).List()
		updateErr := runner.NewRegistry(dir).Update("box", func(*runner.Record) {})
		if err != nil {
			if now, _ := os.ReadFile(dir + "/box.json"); fault.FixOf(err) == "" || listErr == nil || updateErr == nil || !bytes.Equal(now, text) {
				t.Fatalf("%v, but listing gave %v and updating %v", err, listErr, updateErr)
			}
			return
		}
		after, err := runner.NewRegistry(dir).Get("box")
		was, _ := json.Marshal(before)
		now, _ := json.Marshal(after)
		if err := errors.Join(err, listErr, updateErr); err != nil || len(listed) != 1 || before.Spec == nil || !bytes.Equal(was, now) {
			t.Fatalf("%s became %s: %v", was, now, err)
		}
	})
}

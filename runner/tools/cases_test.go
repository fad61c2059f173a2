package tools_test

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"clawbridge/internal/fault"
)

type recordedCase struct {
	ID, Name string
	Before   *string
	Args     json.RawMessage
	Files    map[string]string
	Patch    string
	Expect   struct {
		OK      bool
		Error   fault.Code
		Text    string
		Changed any
		After   *string
		Files   map[string]string
		Summary any
	}
}

func eachCase(t *testing.T, file string, call func(*rig, recordedCase) reply) {
	data, err := os.ReadFile("../../testdata/cases/" + file)
	if err != nil || len(data) == 0 {
		t.Fatal("no cases: ", err)
	}
	for line := range strings.Lines(string(data)) {
		var c recordedCase
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		t.Run(c.ID+" "+c.Name, func(t *testing.T) {
			r := newRig(t)
			got := call(r, c)
			r.equal(got.Error.Code, c.Expect.Error)
			if r.equal(got.OK, c.Expect.OK); got.OK {
				r.equal(got.text(), strings.ReplaceAll(c.Expect.Text, "$WORKSPACE", r.dir))
			}
			r.holds(r.outside, nil)
		})
	}
}

func TestRecordedEdits(t *testing.T) {
	file := func(content *string) map[string]string {
		if content == nil {
			return nil
		}
		return map[string]string{"a.txt": *content}
	}
	eachCase(t, "edit.jsonl", func(r *rig, c recordedCase) reply {
		r.put(file(c.Before))
		got := r.call("edit", c.Args)
		r.holds(r.dir, file(c.Expect.After))
		r.equal(got.Details["changed"], c.Expect.Changed)
		return got
	})
}

func TestRecordedPatches(t *testing.T) {
	eachCase(t, "patch.jsonl", func(r *rig, c recordedCase) reply {
		r.put(c.Files)
		got := r.call("apply_patch", object{"input": strings.ReplaceAll(c.Patch, "$WORKSPACE", r.dir)})
		r.holds(r.dir, c.Expect.Files)
		if !reflect.DeepEqual(got.Details["summary"], c.Expect.Summary) {
			r.Errorf("summary %v, want %v", got.Details["summary"], c.Expect.Summary)
		}
		return got
	})
}

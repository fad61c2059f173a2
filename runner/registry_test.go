package runner_test

import (
	"os"
	"testing"

	"clawbridge/policy"
	"clawbridge/runner"
)

func TestARecordEmptiedByAPowerCutIsMadeAgain(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/box.json", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if records, err := runner.NewRegistry(dir).List(); err != nil || len(records) != 0 {
		t.Errorf("got %v, %v", records, err)
	}
	if err := runner.NewRegistry(dir).Update("box", func(r *runner.Record) { r.Spec = &policy.Spec{} }); err != nil {
		t.Fatal(err)
	}
	if records, err := runner.NewRegistry(dir).List(); err != nil || len(records) != 1 {
		t.Errorf("got %v, %v", records, err)
	}
}

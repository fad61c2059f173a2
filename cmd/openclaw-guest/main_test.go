package main

import (
	"os/exec"
	"strings"
	"testing"
)

// The guest is uploaded over slow links, and the linter sees only direct imports.
func TestTheGuestLinksNothingOfTheHost(t *testing.T) {
	list, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(list), "clawbridge/runner/tools\n") {
		t.Fatalf("the list lacks the tools:\n%s", list)
	}
	for name := range strings.Lines(string(list)) {
		for _, heavy := range []string{"x/crypto/ssh", "pkg/sftp", "docker", "go-fuse", "chromedp", "cobra", "net/http", "clawbridge/policy\n"} {
			if strings.Contains(name, heavy) {
				t.Errorf("the guest imports %s", name)
			}
		}
	}
}

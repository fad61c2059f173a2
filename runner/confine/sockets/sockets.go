// Package sockets keeps a sandbox from the host's unix sockets. A mount cannot: connecting is no
// write, so it works through a read-only bind too.
//
// A backend puts [Except] in its guest's environment, and the guest calls [Shut].
package sockets

import (
	"encoding/json"
	"fmt"
	"os"
)

const variable = "CLAWBRIDGE_OPEN_SOCKETS"

// Except is the environment entry that shuts all sockets but those at or below the open paths.
func Except(open []string) string {
	list, _ := json.Marshal(open) // no string fails
	return variable + "=" + string(list)
}

// Shut does what the environment asks, for this process and all that it starts. Sockets that those
// listen on themselves stay open to them. A kernel that cannot do it is no error.
func Shut() error {
	list, asked := os.LookupEnv(variable)
	if !asked {
		return nil
	}
	os.Unsetenv(variable)
	if !Supported() {
		return nil
	}
	var open []string
	err := json.Unmarshal([]byte(list), &open)
	if err == nil {
		err = restrict(open)
	}
	if err != nil {
		return fmt.Errorf("shutting out the host's sockets: %w", err)
	}
	return nil
}

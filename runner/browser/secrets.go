package browser

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"clawbridge/internal/fault"
	"clawbridge/policy"
)

const secretsVersion = 1

// secrets guard one browser, from its first start until it is removed.
type secrets struct {
	Version  int    `json:"version"`
	Token    string `json:"token"`    // for CDP
	Password string `json:"password"` // for VNC, which reads eight characters
}

// secretsLock is enough, as one daemon at a time has a state directory.
var secretsLock sync.Mutex

func secretsFile(spec *policy.Spec) string {
	return filepath.Join(policy.DataDir(spec.StateDir), "browser", spec.Slug+".json")
}

// loadSecrets makes new ones in place of any that are missing or damaged. A container that has
// others is then replaced.
func loadSecrets(spec *policy.Spec) (s secrets, err error) {
	secretsLock.Lock()
	defer secretsLock.Unlock()
	name := secretsFile(spec)
	data, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	err = json.Unmarshal(data, &s)
	if s.Version > secretsVersion {
		return s, fault.WithFix(fmt.Errorf("%s has format %d, and this release reads %d", name, s.Version, secretsVersion), "use the newer Clawbridge that wrote it")
	}
	if err == nil && s.Token != "" && s.Password != "" {
		return s, nil
	}
	s = secrets{secretsVersion, rand.Text(), rand.Text()[:8]}
	if data, err = json.Marshal(s); err != nil {
		return s, err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return s, err
	}
	return s, os.WriteFile(name, data, 0o600)
}

func removeSecrets(spec *policy.Spec) error {
	secretsLock.Lock()
	defer secretsLock.Unlock()
	return os.RemoveAll(secretsFile(spec))
}

package place

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"clawbridge/fsbridge"
	"clawbridge/internal/fault"
	"clawbridge/internal/wire"
	"clawbridge/sync/tree"
)

const (
	manifestName     fsbridge.Path = ".clawbridge-skills"
	manifestVersion                = 1
	maxManifestBytes               = 4 << 20
)

// A manifest says which directories of a target are ours. Anything else there may be the only copy
// of the agent's work, and is left alone.
type manifest struct {
	Version int
	Skills  map[fsbridge.Path]tree.Hash
}

func readManifest(ctx context.Context, dir fsbridge.FS, target Location) (map[fsbridge.Path]tree.Hash, error) {
	data, err := fsbridge.ReadFile(ctx, dir, target.Path.Join(manifestName), maxManifestBytes)
	if fsbridge.IsAbsent(err) || err == nil && len(data) == 0 {
		return nil, nil
	}
	var m manifest
	if err == nil {
		err = wire.Unmarshal(data, &m)
	}
	if err == nil && m.Version != manifestVersion {
		err = fmt.Errorf("its format is version %d, not %d", m.Version, manifestVersion)
	}
	for name := range m.Skills {
		if fsbridge.CheckName(string(name)) != nil {
			err = fmt.Errorf("%q is no skill's name", name)
		}
	}
	if err != nil {
		return nil, fault.WithFix(fmt.Errorf("cannot read %s: %w", target.Join(manifestName), err), "delete that file")
	}
	return m.Skills, nil
}

// writeManifest leaves no file of ours in a target that has no skills.
func writeManifest(ctx context.Context, dir fsbridge.FS, target Target, skills map[fsbridge.Path]tree.Hash) error {
	if len(skills) == 0 {
		if target.HideFromGit {
			if err := dir.Unlink(ctx, target.Path.Join(gitignore)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return dir.Unlink(ctx, target.Path.Join(manifestName))
	}
	data, err := wire.Marshal(manifest{manifestVersion, skills})
	if err != nil {
		return err
	}
	return fsbridge.ReplaceFile(ctx, dir, target.Path.Join(manifestName), bytes.NewReader(data), fsbridge.ReplaceOptions{Perm: 0o644})
}

package confine

import (
	"fmt"
	"os"
	"path/filepath"

	"clawbridge/internal/fault"
	"clawbridge/policy"
	"clawbridge/sync/stage"
)

// skillOverlays returns the read-only mounts over the skills in a bound, writable workspace.
func skillOverlays(spec *policy.Spec, plan Plan) ([]Mount, error) {
	workspace, bound := plan.Find(RoleWorkspace)
	if !bound || workspace.ReadOnly {
		return nil, nil
	}
	var overlays []Mount
	for _, rel := range []string{"skills", ".agents/skills"} {
		if overlay := workspace.below(RoleSkills, rel); isRealDir(overlay.Source) {
			overlays = append(overlays, overlay)
		}
	}
	staged := stage.SkillsDir(spec)
	if entries, _ := os.ReadDir(staged); spec.Access != policy.AccessRW || len(entries) == 0 {
		return overlays, nil
	}
	rel := string(stage.SkillsPath(spec))
	generated := workspace.below(RoleSkills, rel)
	if err := makeMountPoint(workspace.Source, rel); err != nil {
		return nil, fault.WithFix(fmt.Errorf("no place for the generated skills: %w", err), "move away whatever is in the way of %s", generated.Source)
	}
	var err error
	generated.Source, err = filepath.EvalSymlinks(staged)
	return append(overlays, generated), err
}

// makeMountPoint makes rel as the user, since an engine would make it as root. The sandbox may have
// left symlinks on the way.
func makeMountPoint(dir, rel string) error {
	if isRealDir(filepath.Join(dir, rel)) {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(rel, 0o755); err != nil {
		return err
	}
	if !isRealDir(filepath.Join(dir, rel)) {
		return fmt.Errorf("%s leads through a symlink", rel)
	}
	return nil
}

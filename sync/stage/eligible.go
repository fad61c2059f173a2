package stage

import (
	"cmp"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"clawbridge/policy"
)

// eligible decides as OpenClaw does, on the host's system, programs, variables and config.
func (s *skill) eligible(settings *policy.Skills) bool {
	key := cmp.Or(s.key, s.name)
	entry := settings.Entries[key]
	switch {
	case entry.Disabled,
		settings.Restricted && !slices.Contains(settings.Allowed, s.name),
		s.origin == settings.Bundled && len(settings.AllowBundled) > 0 &&
			!slices.Contains(settings.AllowBundled, key) && !slices.Contains(settings.AllowBundled, s.name),
		len(s.os) > 0 && !slices.Contains(s.os, runtime.GOOS):
		return false
	case s.always:
		return true
	}
	hasVariable := func(name string) bool {
		return slices.Contains(settings.Env, name) || slices.Contains(entry.Env, name) || entry.HasAPIKey && name == s.primaryEnv
	}
	isSet := func(path string) bool { return slices.Contains(settings.Config, path) }
	onPath := func(program string) bool {
		return slices.ContainsFunc(filepath.SplitList(settings.Path), func(dir string) bool {
			return filepath.IsAbs(dir) && unix.Access(filepath.Join(dir, program), unix.X_OK) == nil
		})
	}
	return all(s.env, hasVariable) && all(s.config, isSet) && all(s.bins, onPath) &&
		(len(s.anyBins) == 0 || slices.ContainsFunc(s.anyBins, onPath))
}

func all(names []string, holds func(string) bool) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !holds(name) })
}

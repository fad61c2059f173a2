package mirror

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"clawbridge/fsbridge"
	"clawbridge/internal/fault"
	"clawbridge/sync/apply"
	"clawbridge/sync/gitdir"
	"clawbridge/sync/ignore"
	"clawbridge/sync/journal"
	"clawbridge/sync/scan"
	"clawbridge/sync/tree"
)

const (
	ignoreFile     tree.Path = ".openclawignore"
	indexFile      tree.Path = "index"
	gitignoreName            = ".gitignore"
	maxIgnoreBytes           = 1 << 20
)

// local is the host's side, under one set of rules.
type local struct {
	*scan.Index
	dir    string
	rules  ignore.Rules
	filter *ignore.Filter
	// ruleFile is the ignore file as it was before the rules were read.
	ruleFile  fsbridge.Info
	landmarks *landmarks // nil until a change comes home, and when they may have moved
}

func (l *local) ignores(p tree.Path, isDir bool) bool {
	return l.filter.Ignores(p, isDir) || gitdir.Private(p, isDir)
}

// applier leaves the workspace its owner's, also when root runs the mirror.
func (l *local) applier() apply.Applier {
	applier := apply.Applier{FS: l.FS, Workers: l.Workers, Known: l.Tree}
	if root := l.Root(); os.Geteuid() == 0 && root.UID != 0 {
		applier.Owner = fsbridge.Attr{UID: &root.UID, GID: &root.GID}
	}
	return applier
}

// scanSource reads source's rules and scans it. It uses nothing that the lock guards but the settings.
func (m *Mirror) scanSource(ctx context.Context, source Source, known *tree.Tree, watch bool) (*local, error) {
	read := func(known *tree.Tree) (*local, error) { return m.readSource(ctx, source, known, watch) }
	if known == nil || known.Len() == 0 {
		return m.config.Scans.first(ctx, m.config.Trees, source.Dir, read)
	}
	return read(known)
}

func (m *Mirror) readSource(ctx context.Context, source Source, known *tree.Tree, watch bool) (*local, error) {
	l := &local{dir: source.Dir}
	var err error
	l.Index, err = scan.Open(ctx, gitdir.Scrubbed(m.config.Trees), source.Dir, scan.Options{Ignores: l.ignores, Known: known, Watch: watch})
	if err != nil {
		return nil, fault.WithFix(err, "put the directory back; nothing in the sandbox was deleted")
	}
	l.ruleFile = l.statRuleFile(ctx)
	if err = l.readRules(ctx, source, m.Settings); err == nil {
		_, err = l.Refresh(ctx)
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *local) statRuleFile(ctx context.Context) fsbridge.Info {
	info, _ := l.FS.Stat(ctx, ignoreFile) // reading it reports what is wrong
	info.AccessTime = 0
	return info
}

func (l *local) readRules(ctx context.Context, source Source, settings Settings) error {
	own, err := l.readPatterns(ctx, ignoreFile)
	if err != nil {
		return err
	}
	l.rules = ignore.Rules{Paths: source.Hidden, Lists: [][]ignore.File{{{Text: strings.Join(settings.Ignore, "\n")}}, {{Text: own}}}}
	if settings.UseGitignore {
		l.rules.Lists = append(l.rules.Lists, nil)
	}
	l.filter = l.rules.Compile()
	if !settings.UseGitignore {
		return nil
	}
	return l.gatherGitignores(ctx, fsbridge.Root)
}

// gatherGitignores reads git's ignore files as git does, entering no directory that one hides.
func (l *local) gatherGitignores(ctx context.Context, dir tree.Path) error {
	entries, _ := l.FS.List(ctx, dir) // the scan reports a directory that cannot be read
	for _, entry := range entries {
		file := dir.Join(gitignoreName)
		if entry.Name == ".git" && entry.Info.Mode.IsDir() {
			file = dir.Join(".git/info/exclude")
		} else if entry.Name != gitignoreName || !entry.Info.Mode.IsRegular() {
			continue
		}
		text, err := l.readPatterns(ctx, file)
		if err != nil {
			return err
		}
		patterns, last := ignore.File{Dir: dir, Text: text, Git: true}, &l.rules.Lists[len(l.rules.Lists)-1]
		*last = append(*last, patterns)
		l.filter.Add(patterns)
	}
	for _, entry := range entries {
		p, err := dir.Child(entry.Name)
		if err != nil || !entry.Info.Mode.IsDir() || entry.Name == ".git" || l.filter.Ignores(p, true) {
			continue
		}
		if err := l.gatherGitignores(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// readPatterns fails on a file that it cannot read, rather than send what that may keep home.
func (l *local) readPatterns(ctx context.Context, p tree.Path) (string, error) {
	if _, err := l.FS.Stat(ctx, p); fsbridge.IsAbsent(err) {
		return "", nil
	}
	data, err := fsbridge.ReadFile(ctx, l.FS, p, maxIgnoreBytes)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err == nil && strings.Contains(string(data), "\x00") {
		err = errors.New("it is not text")
	}
	if err != nil {
		return "", fault.WithFix(fmt.Errorf("cannot use %s/%s, so nothing is copied: %w", l.dir, p, err),
			"make it a regular file of UTF-8 text, under 1 MiB, that you can read")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}

// outdated reports whether changes may have changed the rules.
func (l *local) outdated(ctx context.Context, changes []tree.Change, useGitignore bool) bool {
	for _, c := range changes {
		if c.Path == ignoreFile || useGitignore && (c.Path.Base() == gitignoreName || strings.HasSuffix(string(c.Path), ".git/info/exclude")) {
			return true
		}
	}
	return l.statRuleFile(ctx) != l.ruleFile // it may ignore itself
}

func (m *Mirror) openLocal(ctx context.Context) error {
	if m.local != nil {
		return nil
	}
	known, err := journal.LoadIndex(ctx, m.config.Dir, indexFile)
	if err == nil {
		m.local, err = m.scanSource(ctx, m.Workspace, known, m.TwoWay || time.Now().Before(m.lingers))
	}
	return err
}

func (m *Mirror) dropLocal() {
	if l := m.local; l != nil {
		m.local = nil
		_ = l.Save(context.WithoutCancel(m.ctx), m.config.Dir, indexFile) // it only saves reading
		l.Close()
	}
}

// refreshLocal marks the host's changes dirty. If the rules or the directory itself changed, it
// leaves no local side, and the feed to be opened again.
func (m *Mirror) refreshLocal() error {
	if m.local == nil {
		return nil
	}
	changes, err := m.local.Refresh(m.ctx)
	if err != nil || m.local.outdated(m.ctx, changes, m.UseGitignore) {
		m.dropLocal()
		if m.feed != nil {
			m.feed.outdated = true
		}
		if errors.Is(err, scan.ErrRootGone) {
			return nil
		}
		return err
	}
	for _, c := range changes {
		m.dirty.Add(c.Path)
		m.growth.Note(c)
	}
	m.local.noteChanges(changes)
	return nil
}

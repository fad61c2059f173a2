package gitdir

import (
	"bytes"
	"context"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"sync"

	"clawbridge/fsbridge"
	"clawbridge/sync/tree"
)

const (
	maxConfigBytes = 16 << 20
	wantedSections = "extensions user init index core remote branch submodule pull push"
)

// ForSandbox returns trees in which the workspace at dir reads as the sandbox is to get it. A
// repository's config has no credentials, but keeps its length, so that its size and stamp stay true.
// A linked worktree has its repository inside it.
func ForSandbox(trees fsbridge.Trees, dir string) fsbridge.Trees {
	if joined, ok := findWorktree(trees, dir); ok {
		return scrubbedTrees{joined, true}
	}
	return scrubbedTrees{trees, false}
}

type scrubbedTrees struct {
	fsbridge.Trees
	joined bool
}

func (t scrubbedTrees) Open(ctx context.Context, dir string) (fsbridge.FS, error) {
	opened, err := t.Trees.Open(ctx, dir)
	if err != nil {
		return nil, err
	}
	return scrubbedFS{opened, t.joined}, nil
}

type scrubbedFS struct {
	fsbridge.FS
	joined bool
}

func (s scrubbedFS) Open(ctx context.Context, p fsbridge.Path, flags fsbridge.OpenFlags, perm fs.FileMode) (fsbridge.File, error) {
	file, err := s.FS.Open(ctx, p, flags, perm)
	if err != nil || !IsConfig(p) {
		return file, err
	}
	text, err := fsbridge.ReadFile(ctx, s.FS, p, maxConfigBytes)
	if err != nil {
		file.Close()
		return nil, err
	}
	return scrubbedFile{file, bytes.NewReader(scrub(text, s.joined && p.Dir() == dotGit))}, nil
}

type scrubbedFile struct {
	fsbridge.File
	text *bytes.Reader
}

func (f scrubbedFile) ReadAt(_ context.Context, buf []byte, offset int64) (int, error) {
	return f.text.ReadAt(buf, offset)
}

// IsConfig reports whether p is the config of a repository or of one of its submodules.
func IsConfig(p tree.Path) bool {
	if name := p.Base(); name != "config" && name != "config.worktree" {
		return false
	}
	gitDir, ok := tree.GitDirOf(p)
	return ok && !strings.Contains(string(p[len(gitDir):]), "/refs/")
}

var patterns = sync.OnceValue(func() (p struct{ header, setting, wanted, secret *regexp.Regexp }) {
	p.header = regexp.MustCompile(`^(?:\x{FEFF})?\s*\[([\w-]+)(?:[^\]"]|"(?:\\.|[^"\\])*")*\]`)
	p.setting = regexp.MustCompile(`^\s*([\w-]+)(?:\\(?s:.)|"(?:\\(?s:.)|[^"\\])*"|[^#;"\\\r\n])*`)
	// Only what describes the repository goes in. Any other setting may hold a token or a command.
	p.wanted = regexp.MustCompile(`^(extensions\..*|user\.(name|email)|init\.defaultbranch|index\.(sparse|version)` +
		`|core\.(repositoryformatversion|filemode|bare|logallrefupdates|symlinks|autocrlf|eol|safecrlf|worktree|sparsecheckout.*|splitindex)` +
		`|remote\.(url|pushurl|fetch|push|tagopt|promisor|partialclonefilter|pushdefault)` +
		`|branch\.(remote|pushremote|merge|rebase)|submodule\.(url|active|branch|ignore)|pull\.(rebase|ff)|push\.default)$`)
	// A URL's query, and its login unless that is a bare name for SSH.
	p.secret = regexp.MustCompile(`(?i)((?:https?|ftps?)://)[^/\s"]*@|(://)[^/\s":]*:[^/\s"]*@|\?[^\s"]*`)
	return p
})

// scrub keeps a config's harmless settings, and pads the rest with newlines. For a linked worktree
// it also drops those that describe the main checkout.
func scrub(text []byte, linked bool) []byte {
	p := patterns()
	wanted := func(key string) bool {
		return p.wanted.MatchString(key) && (!linked || key != "core.bare" && key != "core.worktree")
	}
	var kept []byte
	section := ""
	for rest := text; len(rest) > 0; {
		line := rest[:logicalLine(rest)]
		rest = rest[len(line):]
		var out []byte
		if header := p.header.FindSubmatch(line); header != nil {
			section, line = strings.ToLower(string(header[1])), line[len(header[0]):]
			// A subsection may be a URL, but a branch's name has no colon.
			if bytes.Contains(header[0], []byte(":")) || !slices.Contains(strings.Fields(wantedSections), section) {
				section = ""
			} else {
				out = header[0]
			}
		}
		if setting := p.setting.FindSubmatch(line); setting != nil && wanted(section+"."+strings.ToLower(string(setting[1]))) {
			joined := bytes.ReplaceAll(bytes.ReplaceAll(setting[0], []byte("\\\r\n"), nil), []byte("\\\n"), nil)
			out = append(out[:len(out):len(out)], p.secret.ReplaceAll(joined, []byte("$1$2"))...)
		}
		if len(out) > 0 {
			kept = append(append(kept, out...), '\n')
		}
	}
	return append(kept, bytes.Repeat([]byte("\n"), max(len(text)-len(kept), 0))...)[:len(text)]
}

// logicalLine returns the length of text's first line, with those that backslashes join to it.
func logicalLine(text []byte) (length int) {
	for line := range bytes.Lines(text) {
		length += len(line)
		body := bytes.TrimRight(line, "\r\n")
		if backslashes := len(body) - len(bytes.TrimRight(body, `\`)); backslashes%2 == 0 {
			break
		}
	}
	return length
}

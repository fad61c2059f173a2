package jsonapi

import (
	"path"
	"regexp"
	"strings"
	"sync"
)

// Each pattern keeps its first group, and the one called after.
var secretPatterns = sync.OnceValue(func() []*regexp.Regexp {
	return []*regexp.Regexp{
		regexp.MustCompile(`(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:[A-Za-z0-9+/=\s]|\\n)+`),
		regexp.MustCompile(`(?im)^([ \t#]*(?:export[ \t]+)?[\w.-]*(?:keys?|token|secrets?|passw(?:or)?d|passphrase|_pass|_pwd|credentials?)(?:_\w*)?[ \t]*[=:][ \t]*)\S.*`),
		regexp.MustCompile(`(://[^\s/:@]*:)[^\s/@]+(?P<after>@)`),
		regexp.MustCompile(`\b(sk-|gh[opsu]_|github_pat_|xox[abprs]-|AKIA|AIza)[\w-]{16,}`),
	}
})

// maskSecrets hides likely secrets if name is that of a .env file. This keeps them out of a
// transcript by accident; it is no barrier, as exec can print the file.
func maskSecrets(name, content string) string {
	base := strings.ToLower(path.Base(strings.TrimPrefix(name, "@")))
	if !strings.HasPrefix(base, ".env.") && !strings.HasSuffix(base, ".env") {
		return content
	}
	for _, pattern := range secretPatterns() {
		content = pattern.ReplaceAllString(content, "${1}***${after}")
	}
	return content
}

// Package sandbox embeds the Dockerfiles, so that an installed binary builds the same images as the
// scripts do.
package sandbox

import "embed"

// Files is the context of every build.
//
//go:embed Dockerfile* browser-*
var Files embed.FS

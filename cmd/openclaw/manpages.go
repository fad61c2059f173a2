//go:build manpages

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// Only scripts/package builds this, so that no other run pays for starting a Markdown parser.
func init() {
	commands = append(commands, func(*app) *cobra.Command {
		return &cobra.Command{Use: "manpages DIR", Hidden: true, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
			cmd.Root().DisableAutoGenTag = true
			return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Section: "1", Source: "Clawbridge", Manual: "Clawbridge Manual"}, args[0])
		}}
	})
}

//go:build !linux

package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

func onlyOnLinux(name string) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New(name + " needs Linux; run a server there, in Lima or in Docker, and set RAMET_URL and RAMET_API_KEY")
		},
	}
}

func hostCommands(_ *app) (commands []*cobra.Command) {
	for _, name := range []string{"serve", "doctor", "prepare", "edge", "restore", "bench", "openapi"} {
		commands = append(commands, onlyOnLinux(name))
	}
	return commands
}

func importCommand(_ *app) *cobra.Command { return onlyOnLinux("import") }

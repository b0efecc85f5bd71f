package cli

import (
	"context"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func pauseCommand(a *app) *cobra.Command {
	var options ramet.PauseOptions
	command := &cobra.Command{
		Use:               "pause SANDBOX",
		Short:             "Store a sandbox on disk, and free its memory",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			return a.printState(a.client.Sandbox(args[0]).Pause(ctx, options))
		}),
	}
	command.Flags().BoolVar(&options.FilesOnly, "files-only", false, "keep only the files, and drop the processes and the memory")
	return command
}

func resumeCommand(a *app) *cobra.Command {
	var options ramet.ResumeOptions
	command := &cobra.Command{
		Use:               "resume SANDBOX",
		Short:             "Resume a paused sandbox, as its next use would",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			return a.printState(a.client.Sandbox(args[0]).Resume(ctx, options))
		}),
	}
	command.Flags().BoolVar(&options.FilesOnly, "files-only", false, "boot afresh on the sandbox's files")
	command.Flags().DurationVar(&options.TTL, "ttl", 0, "the time to live (default the one that was last set)")
	return command
}

func (a *app) printState(s *ramet.Sandbox, err error) error {
	if err != nil {
		return err
	}
	return a.print(s, []any{s.ID, s.State})
}

package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func psCommand(a *app) *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:               "ps SANDBOX",
		Short:             "List a sandbox's running commands",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			processes, err := a.client.Sandbox(args[0]).Processes(ctx)
			if err != nil {
				return err
			}
			shown := []*ramet.Process{}
			rows := [][]any{{"ID", "PID", "USER", "AGE", "STATUS", "COMMAND"}}
			for _, p := range processes {
				if p.Exit != nil && !all {
					continue
				}
				status := "running"
				if p.Exit != nil {
					status = fmt.Sprintf("%s (%d)", p.Exit.Outcome, p.Exit.ExitCode)
				}
				shown = append(shown, p)
				rows = append(rows, []any{p.ID, p.PID, p.User, age(p.StartedAt), status, fmt.Sprintf("%.60s", p.Command)})
			}
			return a.print(shown, rows...)
		}),
	}
	command.Flags().BoolVarP(&all, "all", "a", false, "also list the commands that have recently ended")
	return command
}

func logsCommand(a *app) *cobra.Command {
	options := ramet.OutputOptions{Stdout: os.Stdout, Stderr: os.Stderr}
	command := &cobra.Command{
		Use:               "logs SANDBOX PROCESS",
		Short:             "Print a command's latest output",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			process, err := a.client.Sandbox(args[0]).Process(ctx, args[1])
			if err != nil {
				return err
			}
			exit, err := process.Output(ctx, options)
			if exit == nil || !options.Follow {
				return err
			}
			if err != nil { // Some output was dropped.
				fmt.Fprintln(os.Stderr, "ramet:", err)
				return exitAfterGap(*exit)
			}
			return exitOf(*exit)
		}),
	}
	command.Flags().BoolVarP(&options.Follow, "follow", "f", false, "keep printing until the command ends, and exit with its code")
	return command
}

func killCommand(a *app) *cobra.Command {
	var name string
	command := &cobra.Command{
		Use:               "kill SANDBOX PROCESS",
		Short:             "End a command and all that it started, or signal it",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			process, err := a.client.Sandbox(args[0]).Process(ctx, args[1])
			if err != nil {
				return err
			}
			return process.Signal(ctx, name)
		}),
	}
	command.Flags().StringVarP(&name, "signal", "s", "SIGKILL", "the signal; any but SIGKILL goes only to the command's process group")
	return command
}

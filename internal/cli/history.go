package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "history SANDBOX", Short: "List the steps of a sandbox that was created with --history", Args: arguments(1, 1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			steps, err := a.client.Sandbox(args[0]).Steps(ctx)
			if err != nil {
				return err
			}
			rows := [][]any{{"STEP", "AGE", "KIND", "OUTCOME", "COMMAND"}}
			for _, step := range steps {
				outcome := cmp.Or(string(step.Outcome), "-")
				if step.Outcome == ramet.Exited {
					outcome += fmt.Sprint(" ", step.ExitCode)
				}
				if !step.Available {
					outcome += " (not stored)"
				}
				rows = append(rows, []any{step.Number, time.Since(step.CreatedAt).Round(time.Second), step.Kind, outcome, fmt.Sprintf("%.80s", step.Command)})
			}
			return a.print(steps, rows...)
		}),
	}
}

func (a *app) rewindCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rewind SANDBOX STEP", Short: "Take a sandbox's processes, memory and files to one of its steps", Args: arguments(2, 2), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			step, err := strconv.Atoi(args[1])
			if err != nil {
				return fmt.Errorf("%q is not the number of a step; ramet history lists them", args[1])
			}
			return a.printState(a.client.Sandbox(args[0]).Rewind(ctx, step))
		}),
	}
}

func (a *app) promoteCommand() *cobra.Command {
	var options ramet.PromoteOptions
	command := &cobra.Command{
		Use: "promote SANDBOX", Short: "Have a fork go on under its parent's id, name and token", Args: arguments(1, 1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			return a.printState(a.client.Sandbox(args[0]).Promote(ctx, options))
		}),
	}
	command.Flags().StringVar(&options.Into, "into", "", "an ancestor to take over (default the parent)")
	return command
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func historyCommand(a *app) *cobra.Command {
	var dropped bool
	command := &cobra.Command{
		Use:               "history SANDBOX",
		Short:             "List the steps of a sandbox that was created with --history",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			timeline, err := a.client.Sandbox(args[0]).Timeline(ctx)
			if err != nil {
				return err
			}
			if dropped {
				return a.print(timeline.Dropped, rowsOfDrops(timeline.Dropped)...)
			}
			if err := a.print(timeline.Steps, rowsOfSteps(timeline.Steps)...); err != nil {
				return err
			}
			if !a.json {
				explainMissingSteps(timeline)
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&dropped, "dropped", false, "list the steps that were dropped, in place of those that are kept")
	return command
}

func rowsOfSteps(steps []ramet.Step) [][]any {
	rows := [][]any{{"STEP", "AGE", "KIND", "OUTCOME", "SIZE", "COMMAND"}}
	for _, step := range steps {
		outcome := cmp.Or(string(step.Outcome), "-")
		if step.Outcome == ramet.Exited {
			outcome += fmt.Sprint(" ", step.ExitCode)
		}
		if !step.Available {
			outcome += " (not stored)"
		}
		size := "-"
		if step.Bytes != nil {
			size = mebibytes(*step.Bytes)
		}
		rows = append(rows, []any{step.Number, age(step.CreatedAt), step.Kind, outcome, size, fmt.Sprintf("%.80s", step.Command)})
	}
	return rows
}

func rowsOfDrops(drops []ramet.DroppedSteps) [][]any {
	rows := [][]any{{"FIRST", "LAST", "LIMIT", "DROPPED"}}
	for _, drop := range drops {
		rows = append(rows, []any{drop.First, drop.Last, drop.Limit, cmp.Or(whenDropped(drop), "-")})
	}
	return rows
}

// whenDropped says when some steps were dropped. It returns nothing if that time is not on record.
func whenDropped(drop ramet.DroppedSteps) string {
	if drop.LastAt.IsZero() {
		return ""
	}
	first := age(drop.FirstAt)
	last := age(drop.LastAt)
	if first == last {
		return fmt.Sprintf("%v ago", last)
	}
	return fmt.Sprintf("between %v and %v ago", first, last)
}

// explainMissingSteps writes to the standard error, so that the output has only one line for each step.
func explainMissingSteps(timeline ramet.Timeline) {
	for _, drop := range timeline.Dropped {
		what := fmt.Sprintf("steps %d to %d were dropped", drop.First, drop.Last)
		if drop.First == drop.Last {
			what = fmt.Sprintf("step %d was dropped", drop.First)
		}
		if when := whenDropped(drop); when != "" {
			what += " " + when
		}
		fmt.Fprintf(os.Stderr, "ramet: %s: %s\n", what, printable(drop.Detail, ""))
	}
	for _, step := range timeline.Steps {
		if step.NotStoredDetail != "" {
			fmt.Fprintf(os.Stderr, "ramet: step %d was not stored: %s\n", step.Number, printable(step.NotStoredDetail, ""))
		}
	}
}

func rewindCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "rewind SANDBOX STEP",
		Short:             "Return a sandbox's processes, memory and files to one of its steps",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			step, err := strconv.Atoi(args[1])
			if err != nil {
				return fmt.Errorf("%q is not the number of a step; ramet history lists them", args[1])
			}
			return a.printState(a.client.Sandbox(args[0]).Rewind(ctx, step))
		}),
	}
}

func promoteCommand(a *app) *cobra.Command {
	var options ramet.PromoteOptions
	command := &cobra.Command{
		Use:               "promote SANDBOX",
		Short:             "Replace a sandbox with its fork, which takes over the parent's id, name and token",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			return a.printState(a.client.Sandbox(args[0]).Promote(ctx, options))
		}),
	}
	command.Flags().StringVar(&options.Into, "into", "", "an ancestor to take over (default the parent)")
	return command
}

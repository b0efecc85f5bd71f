package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func mergeCommand(a *app) *cobra.Command {
	var options ramet.MergeOptions
	var base string
	command := &cobra.Command{
		Use:               "merge FROM SANDBOX",
		Short:             "Bring a fork's changes to files into another sandbox",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			from, err := parseRef(args[0])
			if err != nil {
				return err
			}
			if base != "" {
				ref, err := parseRef(base)
				if err != nil {
					return err
				}
				options.Base = &ref
			}
			merge, err := a.client.Sandbox(args[1]).Merge(ctx, from, options)
			if err != nil {
				return err
			}
			return a.printMerge(merge)
		}),
	}
	command.Long = command.Short + ". If there is a conflict, nothing is changed." + refHelp
	patternFlags(command.Flags(), &options.Paths, &options.Exclude)
	command.Flags().StringVar(&base, "base", "", "the state that both sides come from (default where they parted)")
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "only say what would change")
	return command
}

// printMerge fails if the merge has conflicts.
func (a *app) printMerge(merge ramet.Merge) error {
	if len(merge.Conflicts) > 0 {
		var rows [][]any
		for _, conflict := range merge.Conflicts {
			rows = append(rows, []any{"conflict", conflict.Path, conflict.Reason})
		}
		if err := a.print(merge, rows...); err != nil {
			return err
		}
		return errors.New("there are conflicts, so nothing was changed")
	}
	if a.json {
		return a.print(merge)
	}
	return a.printDiff(ramet.Diff{Changes: merge.Changes, Truncated: merge.Truncated})
}

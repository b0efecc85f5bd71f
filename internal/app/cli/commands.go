package cli

import (
	"context"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

// runFunc is what a command does with its arguments.
type runFunc func(ctx context.Context, args []string) error

// action adapts a runFunc to cobra.
func action(run runFunc) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error { return run(command.Context(), args) }
}

// subcommands returns a function that adds a subcommand with a fixed number of arguments to parent.
func subcommands(parent *cobra.Command) func(use, short string, count int, run runFunc) *cobra.Command {
	return func(use, short string, count int, run runFunc) *cobra.Command {
		sub := &cobra.Command{
			Use:   use,
			Short: short,
			Args:  arguments(count, count),
			RunE:  action(run),
		}
		parent.AddCommand(sub)
		return sub
	}
}

// unlimited is the most arguments of a command that takes any number of them.
const unlimited = math.MaxInt

// arguments checks the number of a command's arguments, and shows the usage line if that number is wrong.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usageError(command)
		}
		return nil
	}
}

func usageError(command *cobra.Command) error { return fmt.Errorf("usage: %s", command.UseLine()) }

// argumentOr returns an optional argument, or a fallback if the user has left the argument out.
func argumentOr(args []string, index int, fallback string) string {
	if index < len(args) {
		return args[index]
	}
	return fallback
}

// completeSandbox offers the running sandboxes as the first argument, and as every argument of `ramet rm`.
func (a *app) completeSandbox(command *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	takesMany := command.Name() == "rm" && command.Parent() == command.Root()
	if len(args) > 0 && !takesMany {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	// The flags were not yet parsed when a.client was made.
	client := ramet.NewClient(ramet.Config{URL: a.url})
	running, _ := client.List(command.Context(), ramet.Running) // A shell has no place for an error.
	return idsOf(running), cobra.ShellCompDirectiveNoFileComp
}

package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ramet/internal/api/native"
	"ramet/internal/image/builtin"
)

func prepareCommand() *cobra.Command {
	names := slices.Sorted(maps.Keys(builtin.Recipes))
	return &cobra.Command{
		Use:       "prepare " + strings.Join(names, "|") + "...",
		Short:     "Build built-in templates now and not at their first use, and print where they are",
		ValidArgs: names,
		Args:      cobra.MatchAll(arguments(1, unlimited), cobra.OnlyValidArgs),
		RunE: action(func(ctx context.Context, names []string) error {
			for _, name := range names {
				path, err := builtin.Recipes[name].Image(ctx, func(step string) { fmt.Fprintf(os.Stderr, "building %s: %s\n", name, step) })
				if err != nil {
					return err
				}
				fmt.Println(path)
			}
			return nil
		}),
	}
}

func openAPICommand() *cobra.Command {
	return &cobra.Command{
		Use:   "openapi",
		Short: "Print the API's OpenAPI document",
		Args:  arguments(0, 0),
		RunE: action(func(context.Context, []string) error {
			document, err := native.Document()
			if err != nil {
				return err
			}
			_, err = fmt.Printf("%s\n", document)
			return err
		}),
	}
}

// hostCommands returns the commands that run on a server's host.
func hostCommands(a *app) []*cobra.Command {
	return []*cobra.Command{
		serveCommand(a), doctorCommand(a), prepareCommand(), edgeCommand(a), restoreCommand(), setAsideCommand(a), benchCommand(a), openAPICommand(),
	}
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ramet/internal/api/native"
	"ramet/internal/app/hostcheck"
	"ramet/internal/app/server"
	"ramet/internal/backend"
	"ramet/internal/image/builtin"
)

func (a *app) doctorCommand() *cobra.Command {
	var options server.Options
	command := &cobra.Command{
		Use: "doctor", Short: "Say what this host lacks to run a server, and how to get it", Args: arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			seekDelegation(ctx, options)
			runtime := hostcheck.Check{Name: "runtime", OK: true}
			var err error
			if runtime.Found, err = backend.RuntimeID(); err != nil {
				runtime = hostcheck.Check{Name: "runtime", Found: "not in this binary", Remedy: "build it with make"}
			}
			checks := append(hostcheck.Run(hostcheck.Options{DataDir: options.DataDir, CgroupParent: options.CgroupParent, NoLimits: options.NoLimits}), runtime)
			var rows [][]any
			var result error
			for _, check := range checks {
				if check.OK {
					rows = append(rows, []any{"ok", check.Name, check.Found})
				} else {
					rows = append(rows, []any{"MISSING", check.Name, check.Found}, []any{"", "", "-> " + check.Remedy})
					result = exitError{code: 1}
				}
			}
			return errors.Join(a.print(checks, rows...), result)
		}),
	}
	cgroupFlags(command.Flags(), &options)
	command.Flags().StringVar(&options.DataDir, "data", server.DefaultDataDir(), "the data directory")
	return command
}

func prepareCommand() *cobra.Command {
	names := slices.Sorted(maps.Keys(builtin.Recipes))
	return &cobra.Command{
		Use: "prepare " + strings.Join(names, "|") + "...", Short: "Build built-in templates now and not at their first use, and print where they are",
		ValidArgs: names, Args: cobra.MatchAll(arguments(1, -1), cobra.OnlyValidArgs),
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
		Use: "openapi", Short: "Print the API's OpenAPI document", Args: arguments(0, 0),
		RunE: action(func(context.Context, []string) error {
			document, err := native.Document()
			if err == nil {
				_, err = fmt.Printf("%s\n", document)
			}
			return err
		}),
	}
}

func (a *app) hostCommands() []*cobra.Command {
	return []*cobra.Command{a.serveCommand(), a.doctorCommand(), prepareCommand(), a.edgeCommand(), restoreCommand(), a.setAsideCommand(), a.benchCommand(), openAPICommand()}
}

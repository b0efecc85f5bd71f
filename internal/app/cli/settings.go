package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

// settingsCommand shows settings, after changing those whose flags were given.
func settingsCommand[Settings any](a *app, command *cobra.Command, define func(*pflag.FlagSet, *Settings),
	get func(context.Context, string) (Settings, error), set func(context.Context, string, Settings) error) *cobra.Command {
	define(command.Flags(), new(Settings))
	reset := command.Flags().Bool("reset", false, "begin from the defaults")
	command.Long = command.Short + ". A flag replaces its own setting, and leaves the others.\n\n" + command.Long
	command.RunE = action(func(ctx context.Context, args []string) (err error) {
		var settings Settings
		if !*reset {
			if settings, err = get(ctx, args[0]); err != nil {
				return err
			}
		}
		bound, changed := pflag.NewFlagSet("", pflag.ContinueOnError), *reset
		define(bound, &settings)
		var rows [][]any
		bound.VisitAll(func(flag *pflag.Flag) {
			if given := command.Flags().Lookup(flag.Name); given.Changed {
				changed = true
				if list, is := flag.Value.(pflag.SliceValue); is {
					_ = list.Replace(append([]string{}, given.Value.(pflag.SliceValue).GetSlice()...)) // Both were parsed once.
				} else {
					_ = flag.Value.Set(given.Value.String())
				}
			}
			rows = append(rows, []any{flag.Name, strings.Trim(flag.Value.String(), "[]")})
		})
		if changed {
			err = set(ctx, args[0], settings)
		}
		if err != nil {
			return err
		}
		return a.print(settings, rows...)
	})
	return command
}

// sandboxSettingsCommand is settingsCommand for a part of a sandbox's.
func sandboxSettingsCommand[Settings any](a *app, command *cobra.Command, define func(*pflag.FlagSet, *Settings),
	of func(*ramet.Sandbox) Settings, set func(*ramet.Sandbox, context.Context, Settings) (*ramet.Sandbox, error)) *cobra.Command {
	return settingsCommand(a, command, define, func(ctx context.Context, id string) (settings Settings, err error) {
		sandbox, err := a.client.Get(ctx, id)
		if err == nil {
			settings = of(sandbox)
		}
		return settings, err
	}, func(ctx context.Context, id string, settings Settings) error {
		_, err := set(a.client.Sandbox(id), ctx, settings)
		return err
	})
}

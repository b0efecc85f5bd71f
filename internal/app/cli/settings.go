package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// settingsCommand completes a command that changes the settings whose flags were given, and then shows all of the settings.
func settingsCommand[Values any](a *app, command *cobra.Command, s settings[Values]) *cobra.Command {
	s.defineFlags(command.Flags(), new(Values))
	reset := command.Flags().Bool("reset", false, "begin from the defaults")
	command.Long = command.Short + ". A flag replaces its own setting, and leaves the others.\n\n" + command.Long
	command.RunE = action(func(ctx context.Context, args []string) error {
		owner := args[0]
		var values Values
		if !*reset {
			current, err := s.get(ctx, owner)
			if err != nil {
				return err
			}
			values = current
		}

		// The command line was parsed before the current values were known. A second set of flags is bound to those values.
		bound := pflag.NewFlagSet("", pflag.ContinueOnError)
		s.defineFlags(bound, &values)
		changed := copyGivenFlags(bound, command.Flags())
		if changed || *reset {
			if err := s.set(ctx, owner, values); err != nil {
				return err
			}
		}
		var rows [][]any
		bound.VisitAll(func(flag *pflag.Flag) {
			rows = append(rows, []any{flag.Name, strings.Trim(flag.Value.String(), "[]")})
		})
		return a.print(values, rows...)
	})
	return command
}

// copyGivenFlags copies the values of the flags that the user has given, and reports whether there were any.
func copyGivenFlags(to, from *pflag.FlagSet) (copied bool) {
	to.VisitAll(func(flag *pflag.Flag) {
		given := from.Lookup(flag.Name)
		if !given.Changed {
			return
		}
		copied = true
		// Neither call can fail, since the value has been parsed once already.
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			items := given.Value.(pflag.SliceValue).GetSlice()
			_ = list.Replace(append([]string{}, items...)) // An empty list must not be nil.
			return
		}
		_ = flag.Value.Set(given.Value.String())
	})
	return copied
}

// settings describes a set of settings that belongs to a sandbox or to a project, which is their owner.
type settings[Values any] struct {
	// defineFlags must take each flag's default from the values that it is given.
	defineFlags func(*pflag.FlagSet, *Values)
	get         func(ctx context.Context, owner string) (Values, error)
	set         func(ctx context.Context, owner string, values Values) error
}

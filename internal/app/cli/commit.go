package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

const commitHelp = `Make a template of a sandbox's files. The sandbox stays as it is, running or paused.

Name the files as SANDBOX, SANDBOX@STEP or snapshot:SNAPSHOT. The template keeps the sandbox's network rules.
It does not keep running programs, volumes, secrets, or Docker's images, containers and volumes.`

func commitCommand(a *app) *cobra.Command {
	var options ramet.CommitOptions
	var env envOptions
	var settings settingsFlags
	command := &cobra.Command{
		Use:   "commit SANDBOX NAME[:TAG]",
		Short: "Make a template of a sandbox's files",
		Long:  commitHelp,
		Args:  arguments(2, 2),
		RunE: action(func(ctx context.Context, args []string) error {
			from, err := parseRef(args[0])
			if err != nil {
				return err
			}
			if from == (ramet.Ref{}) {
				return errors.New("name a sandbox, a step or a snapshot")
			}
			options.Env, err = env.read()
			if err != nil {
				return err
			}
			options.TemplateSettings = settings.read()
			options.Progress = a.progress()
			return a.printTemplate(a.client.Commit(ctx, from, args[1], options))
		}),
	}
	flags := command.Flags()
	flags.StringSliceVarP(&options.Tags, "tag", "t", nil, "more `tags` for the same name")
	flags.BoolVar(&options.WithVariables, "with-variables", false, "keep the sandbox's own variables, which may be secrets")
	env.addFlags(flags)
	flags.BoolVar(&options.Network.Disabled, "no-network", false, "give the start command and the template's sandboxes no outbound network")
	egressFlags(flags, &options.Network.Egress)
	settings.addFlags(flags)
	return command
}

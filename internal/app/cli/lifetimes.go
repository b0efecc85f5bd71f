package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

// ttlValue is a flag that takes a duration, or none.
type ttlValue time.Duration

func (v *ttlValue) Set(text string) error {
	if text == "none" {
		*v = ttlValue(ramet.NoTTL)
		return nil
	}
	ttl, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("%q is not a duration such as 90s or 2h, or none", text)
	}
	*v = ttlValue(ttl)
	return nil
}

func (*ttlValue) String() string { return "" }

func (*ttlValue) Type() string { return "duration" }

func idleFlags(flags *pflag.FlagSet, idle *ramet.Idle) {
	flags.DurationVar(&idle.After, "idle", idle.After, "pause the sandbox after this long without a request, a stream or traffic on a port")
	flags.BoolVar(&idle.Delete, "delete-idle", idle.Delete, "delete an idle sandbox instead of pausing it")
	flags.DurationVar(&idle.DeletePausedAfter, "delete-paused", idle.DeletePausedAfter, "delete the sandbox once it has been paused for this long")
	flags.BoolVar(&idle.FilesOnly, "idle-files-only", idle.FilesOnly, "keep only the sandbox's files when it is paused for idleness, or at its deadline")
}

func idleCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:               "idle SANDBOX",
		Short:             "Show or change what becomes of a sandbox that nobody uses",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeSandbox,
	}
	return settingsCommand(a, command, settings[ramet.Idle]{
		defineFlags: idleFlags,
		get: func(ctx context.Context, id string) (ramet.Idle, error) {
			sandbox, err := a.client.Get(ctx, id)
			if err != nil {
				return ramet.Idle{}, err
			}
			return sandbox.Idle, nil
		},
		set: func(ctx context.Context, id string, idle ramet.Idle) error {
			_, err := a.client.Sandbox(id).SetIdle(ctx, idle)
			return err
		},
	})
}

func ttlCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "ttl SANDBOX DURATION",
		Short:             "Set how long a sandbox lives from now, such as 90s, 2h or none",
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			var ttl ttlValue
			if err := ttl.Set(args[1]); err != nil {
				return err
			}
			return a.printSandbox(a.client.Sandbox(args[0]).SetTTL(ctx, time.Duration(ttl)))
		}),
	}
}

package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	ramet "ramet/sdk/go"
)

// ttlValue is a flag that takes a duration, or none.
type ttlValue time.Duration

func (v *ttlValue) Set(text string) error {
	ttl, err := time.ParseDuration(text)
	if text == "none" {
		ttl = ramet.NoTTL
	} else if err != nil {
		return fmt.Errorf("%q is not a duration such as 90s or 2h, or none", text)
	}
	*v = ttlValue(ttl)
	return nil
}

func (*ttlValue) String() string { return "" }
func (*ttlValue) Type() string   { return "duration" }

// labelsValue is a flag that takes one NAME=VALUE each time, commas and all.
type labelsValue map[string]string

func (v *labelsValue) Set(text string) error {
	name, value, found := strings.Cut(text, "=")
	if !found {
		return fmt.Errorf("%q is not NAME=VALUE", text)
	} else if *v == nil {
		*v = make(labelsValue)
	}
	(*v)[name] = value
	return nil
}

func (v *labelsValue) String() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(*v)) {
		pairs = append(pairs, name+"="+(*v)[name])
	}
	return strings.Join(pairs, ", ")
}

func (*labelsValue) Type() string { return "NAME=VALUE" }

func idleFlags(flags *pflag.FlagSet, idle *ramet.Idle) {
	flags.DurationVar(&idle.After, "idle", idle.After, "pause it after so long without a request, a stream or traffic on a port")
	flags.BoolVar(&idle.Delete, "delete-idle", idle.Delete, "delete it then, in place of the pause")
	flags.DurationVar(&idle.DeletePausedAfter, "delete-paused", idle.DeletePausedAfter, "delete it once it has been paused for so long")
	flags.BoolVar(&idle.FilesOnly, "idle-files-only", idle.FilesOnly, "keep only its files in a pause for idleness, or at its deadline")
}

func (a *app) idleCommand() *cobra.Command {
	command := &cobra.Command{Use: "idle SANDBOX", Short: "Show or change what becomes of a sandbox that nobody uses", Args: arguments(1, 1), ValidArgsFunction: a.completeSandbox}
	return sandboxSettingsCommand(a, command, idleFlags, func(s *ramet.Sandbox) ramet.Idle { return s.Idle }, (*ramet.Sandbox).SetIdle)
}

func (a *app) ttlCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ttl SANDBOX DURATION", Short: "Set how long a sandbox lives from now, such as 90s, 2h or none", Args: arguments(2, 2), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			var ttl ttlValue
			if err := ttl.Set(args[1]); err != nil {
				return err
			}
			return a.printSandbox(a.client.Sandbox(args[0]).SetTTL(ctx, time.Duration(ttl)))
		}),
	}
}

func (a *app) labelCommand() *cobra.Command {
	return &cobra.Command{
		Use: "label SANDBOX NAME=VALUE|NAME-...", Short: "Set or remove a sandbox's labels", Args: arguments(2, -1), ValidArgsFunction: a.completeSandbox,
		RunE: action(func(ctx context.Context, args []string) error {
			sandbox, err := a.client.Get(ctx, args[0])
			if err != nil {
				return err
			}
			for _, change := range args[1:] {
				if name, removes := strings.CutSuffix(change, "-"); removes && !strings.Contains(name, "=") {
					delete(sandbox.Labels, name)
				} else if err := (*labelsValue)(&sandbox.Labels).Set(change); err != nil {
					return err
				}
			}
			return a.printSandbox(sandbox.SetLabels(ctx, sandbox.Labels))
		}),
	}
}

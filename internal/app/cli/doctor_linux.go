package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"ramet/internal/app/hostcheck"
	"ramet/internal/app/server"
	"ramet/internal/backend"
)

func doctorCommand(a *app) *cobra.Command {
	var options server.Options
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host lacks to run a server, and how to get it",
		Args:  arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			seekDelegation(ctx, options)
			checks := hostcheck.Run(hostcheck.Options{DataDir: options.DataDir, CgroupParent: options.CgroupParent, NoLimits: options.NoLimits})
			return a.printChecks(append(checks, checkRuntime()))
		}),
	}
	cgroupFlags(command.Flags(), &options)
	command.Flags().StringVar(&options.DataDir, "data", server.DefaultDataDir(), "the data directory")
	return command
}

func checkRuntime() hostcheck.Check {
	id, err := backend.RuntimeID()
	if err != nil {
		return hostcheck.Check{Name: "runtime", Found: "not in this binary", Remedy: "build it with make"}
	}
	return hostcheck.Check{Name: "runtime", OK: true, Found: id}
}

// printChecks makes the exit code 1 if a check has failed.
func (a *app) printChecks(checks []hostcheck.Check) error {
	var rows [][]any
	var failure error
	for _, check := range checks {
		if check.OK {
			rows = append(rows, []any{"ok", check.Name, check.Found})
			continue
		}
		rows = append(rows, []any{"MISSING", check.Name, check.Found}, []any{"", "", "-> " + check.Remedy})
		failure = exitError{code: 1}
	}
	return errors.Join(a.print(checks, rows...), failure)
}

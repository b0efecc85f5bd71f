package cli

import (
	"context"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func contextCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "context", Short: "Start, list, interrupt, restart and delete interpreters"}
	add := subcommands(command)

	var options ramet.ContextOptions
	create := add("create SANDBOX", "Start another interpreter, and print its id", 1, func(ctx context.Context, args []string) error {
		created, err := a.client.Sandbox(args[0]).CreateContext(ctx, options)
		if err != nil {
			return err
		}
		return a.print(created, []any{created.ID})
	})
	create.Flags().StringVarP(&options.Language, "language", "l", "", "the interpreter's language (default python)")
	create.Flags().StringVarP(&options.Dir, "cwd", "w", "", "the working directory (default the user's home)")
	create.Flags().StringVarP(&options.User, "user", "u", "", "USER or USER:GROUP (default user)")

	add("ls SANDBOX", "List the interpreters", 1, a.listContexts)
	add("interrupt SANDBOX CONTEXT", "Interrupt the running code, and keep the variables", 2, func(ctx context.Context, args []string) error {
		return a.client.Sandbox(args[0]).InterruptContext(ctx, args[1])
	})
	add("restart SANDBOX CONTEXT", "Start an interpreter afresh", 2, func(ctx context.Context, args []string) error {
		return a.client.Sandbox(args[0]).RestartContext(ctx, args[1])
	})
	add("rm SANDBOX CONTEXT", "End an interpreter with all that it started", 2, func(ctx context.Context, args []string) error {
		return a.client.Sandbox(args[0]).DeleteContext(ctx, args[1])
	})
	return command
}

func (a *app) listContexts(ctx context.Context, args []string) error {
	contexts, err := a.client.Sandbox(args[0]).Contexts(ctx)
	if err != nil {
		return err
	}
	rows := [][]any{{"ID", "LANGUAGE", "STATE"}}
	for _, c := range contexts {
		rows = append(rows, []any{c.ID, c.Language, c.State})
	}
	return a.print(contexts, rows...)
}

package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func (a *app) keysCommand() *cobra.Command {
	var options ramet.KeyOptions
	create := &cobra.Command{
		Use: "create", Short: "Make a key, and print it once", Args: arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			key, err := a.client.CreateKey(ctx, options)
			if err != nil {
				return err
			}
			return a.print(key, []any{key.Secret})
		}),
	}
	create.Flags().StringVar(&options.Project, "project", "", "its project, new or not (default yours)")
	create.Flags().StringVar(&options.Name, "name", "", "a note for people")
	create.Flags().BoolVar(&options.Admin, "admin", false, "let it manage keys")
	create.Flags().StringVar((*string)(&options.Scope), "scope", "", "read, sandboxes or all (default all)")
	create.Flags().DurationVar(&options.TTL, "ttl", 0, "how long it lasts (default as long as yours)")

	var keepMade bool
	revoke := &cobra.Command{
		Use: "rm ID", Short: "Revoke a key, with the tokens, links, streams and keys that it has obtained", Args: arguments(1, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			if keepMade {
				return a.client.RevokeKeyOnly(ctx, args[0])
			}
			return a.client.RevokeKey(ctx, args[0])
		}),
	}
	revoke.Flags().BoolVar(&keepMade, "keep-made", false, "let the keys that it has made go on")

	command := &cobra.Command{Use: "keys", Short: "Manage API keys and their projects"}
	command.AddCommand(create, &cobra.Command{
		Use: "ls", Short: "List the keys", Args: arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			keys, err := a.client.Keys(ctx)
			if err != nil {
				return err
			}
			rows := [][]any{{"ID", "PROJECT", "ADMIN", "SCOPE", "CREATED", "EXPIRES", "NAME", "MADE BY"}}
			for _, key := range keys {
				expires := "never"
				if !key.ExpiresAt.IsZero() {
					expires = key.ExpiresAt.Local().Format(time.DateTime)
				}
				rows = append(rows, []any{key.ID, key.Project, key.Admin, key.Scope, key.CreatedAt.Local().Format(time.DateTime), expires, key.Name, key.MadeBy})
			}
			return a.print(keys, rows...)
		}),
	}, revoke)
	return command
}

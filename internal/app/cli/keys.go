package cli

import (
	"context"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func keysCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "keys", Short: "Manage API keys and their projects"}
	add := subcommands(command)

	var options ramet.KeyOptions
	create := add("create", "Make a key, and print it once", 0, func(ctx context.Context, _ []string) error {
		key, err := a.client.CreateKey(ctx, options)
		if err != nil {
			return err
		}
		return a.print(key, []any{key.Secret})
	})
	create.Flags().StringVar(&options.Project, "project", "", "the key's project, which may be new (default yours)")
	create.Flags().StringVar(&options.Name, "name", "", "a note for people")
	create.Flags().BoolVar(&options.Admin, "admin", false, "let the key manage keys")
	create.Flags().StringVar((*string)(&options.Scope), "scope", "", "read, sandboxes or all (default all)")
	create.Flags().DurationVar(&options.TTL, "ttl", 0, "how long the key lasts (default as long as yours)")

	var keepMade bool
	revoke := add("rm ID", "Revoke a key, with the tokens, links, streams and keys that it has obtained", 1, func(ctx context.Context, args []string) error {
		if keepMade {
			return a.client.RevokeKeyOnly(ctx, args[0])
		}
		return a.client.RevokeKey(ctx, args[0])
	})
	revoke.Flags().BoolVar(&keepMade, "keep-made", false, "do not revoke the keys that this key has made")

	add("ls", "List the keys", 0, a.listKeys)
	return command
}

func (a *app) listKeys(ctx context.Context, _ []string) error {
	keys, err := a.client.Keys(ctx)
	if err != nil {
		return err
	}
	rows := [][]any{{"ID", "PROJECT", "ADMIN", "SCOPE", "CREATED", "EXPIRES", "NAME", "MADE BY"}}
	for _, key := range keys {
		expires := "never"
		if !key.ExpiresAt.IsZero() {
			expires = localTime(key.ExpiresAt)
		}
		rows = append(rows, []any{key.ID, key.Project, key.Admin, key.Scope, localTime(key.CreatedAt), expires, key.Name, key.MadeBy})
	}
	return a.print(keys, rows...)
}

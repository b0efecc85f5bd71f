package cli

import (
	"context"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func (a *app) backupCommand() *cobra.Command {
	var options ramet.BackupOptions
	command := &cobra.Command{
		Use: "backup FILE", Short: "Write all that a running server keeps to a file, or with - to standard output", Args: arguments(1, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			return savingTo(args[0])(a.client.Backup(ctx, options))
		}),
	}
	command.Flags().BoolVar(&options.WithoutKeys, "without-keys", false, "leave out the data directory's keys and certificates")
	return command
}

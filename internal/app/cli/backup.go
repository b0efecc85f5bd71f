package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func backupCommand(a *app) *cobra.Command {
	var options ramet.BackupOptions
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write all the data of a running server to a file, or with - to standard output",
		Args:  arguments(1, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			data, err := a.client.Backup(ctx, options)
			if err != nil {
				return err
			}
			if err := saveDownload(data, args[0]); err != nil {
				return err
			}
			if !options.WithKeys && !options.WithoutKeys {
				fmt.Fprintln(os.Stderr, "The backup has no keys. Keep the server's secrets-key, or its RAMET_SECRETS_KEY, apart from it, or pass --with-keys.")
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&options.WithKeys, "with-keys", false, "add the data directory's keys and certificates, and the sandboxes' tokens, in the clear")
	command.Flags().BoolVar(&options.WithoutKeys, "without-keys", false, "leave out the keys, certificates and tokens, which is the default")
	return command
}

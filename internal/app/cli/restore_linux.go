package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"ramet/internal/app/server"
	"ramet/internal/storage/backup"
)

func restoreCommand() *cobra.Command {
	var dataDir string
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a new data directory from a backup",
		Args:  arguments(1, 1),
		Long:  "Make a new data directory from a backup. Run this as root. A backup holds programs that the server runs, so restore only your own backups.",
		RunE: action(func(ctx context.Context, args []string) error {
			file, err := openInput(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			stop := context.AfterFunc(ctx, func() { _ = file.Close() })
			defer stop()
			if err := backup.Restore(file, dataDir); err != nil {
				return err
			}
			if _, err := os.Stat(filepath.Join(dataDir, "secrets-key")); err != nil {
				fmt.Fprintf(os.Stderr, "The backup has no keys. Before the first start, copy the old server's secrets-key into %s, or set its RAMET_SECRETS_KEY;\n"+
					"otherwise the secrets and webhooks must be set again. The same goes for api-key, or the start makes a new admin key.\n", dataDir)
			}
			return nil
		}),
	}
	command.Flags().StringVar(&dataDir, "data", server.DefaultDataDir(), "the data directory, which must be empty or missing")
	return command
}

package cli

import (
	"context"

	"github.com/spf13/cobra"

	"ramet/internal/backup"
	"ramet/internal/server"
)

func restoreCommand() *cobra.Command {
	var dataDir string
	command := &cobra.Command{
		Use: "restore FILE", Short: "Make a new data directory from a backup", Args: arguments(1, 1),
		Long: "Make a new data directory from a backup, as root. A backup holds programs that the server runs, so restore only your own.",
		RunE: action(func(ctx context.Context, args []string) error {
			file, err := openInput(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			defer context.AfterFunc(ctx, func() { _ = file.Close() })()
			return backup.Restore(file, dataDir)
		}),
	}
	command.Flags().StringVar(&dataDir, "data", server.DefaultDataDir(), "the data directory, which must be empty or missing")
	return command
}

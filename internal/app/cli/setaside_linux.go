package cli

import (
	"context"

	"github.com/spf13/cobra"

	"ramet/internal/app/server"
	"ramet/internal/storage/datadir"
)

func setAsideCommand(a *app) *cobra.Command {
	var dataDir string
	command := &cobra.Command{
		Use:   "set-aside",
		Short: "List and free the data that a server has set aside because its database did not name it",
		Long: "List and free the data that a server has set aside when it started, because its database did not name that data.\nRun this on the server's host, as the server's user.\n\n" +
			"A server that starts with a database that names an item puts that item back.",
	}
	command.PersistentFlags().StringVar(&dataDir, "data", server.DefaultDataDir(), "the data directory")
	add := subcommands(command)
	add("ls", "List the volumes, snapshots, artifacts and running sandboxes that are set aside", 0, func(context.Context, []string) error {
		items, err := datadir.AsideIn(dataDir).Items()
		if err != nil {
			return err
		}
		rows := [][]any{{"BATCH", "KIND", "NAME", "SIZE"}}
		for _, item := range items {
			rows = append(rows, []any{item.Batch, item.Kind, item.Name, mebibytes(item.Bytes())})
		}
		return a.print(append([]datadir.Item{}, items...), rows...)
	})
	add("rm BATCH|NAME", "Delete a batch or one item for good", 1, func(_ context.Context, args []string) error {
		return datadir.AsideIn(dataDir).Free(args[0])
	})
	return command
}

package cli

import (
	"context"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func imageExportCommand(a *app) *cobra.Command {
	var options ramet.ExportImageOptions
	command := &cobra.Command{
		Use:   "export TEMPLATE|IMAGE FILE",
		Short: "Write a template or a pulled image as an OCI archive that Docker can load, or with - to standard output",
		Args:  arguments(2, 2),
		RunE: action(func(ctx context.Context, args []string) error {
			data, err := a.client.ExportImage(ctx, withAbsolutePath(args[0]), options)
			if err != nil {
				return err
			}
			return saveDownload(data, args[1])
		}),
	}
	command.Flags().StringVarP(&options.Tag, "tag", "t", "", "the `name` under which Docker loads the image (default its own, if Docker allows that)")
	return command
}

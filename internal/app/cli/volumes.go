package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func volumeCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "volume", Short: "Manage file systems that sandboxes share, and that outlive them"}
	command.Long = command.Short + ".\n\n`ramet cp` and `ramet files` reach a volume without a sandbox, as @VOLUME."
	add := subcommands(command)

	var sizeMiB int
	create := add("create NAME", "Make an empty volume", 1, func(ctx context.Context, args []string) error {
		return a.printVolume(a.client.CreateVolume(ctx, args[0], sizeMiB))
	})
	create.Flags().IntVar(&sizeMiB, "size-mib", 0, "the most that the volume may hold (default 10240)")

	var force bool
	remove := add("rm NAME", "Delete a volume and its files", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteVolume(ctx, args[0], force)
	})
	remove.Flags().BoolVar(&force, "force", false, "delete the volume even if it is mounted")

	add("ls", "List the volumes", 0, func(ctx context.Context, _ []string) error {
		volumes, err := a.client.Volumes(ctx)
		if err != nil {
			return err
		}
		return a.print(volumes, rowsOfVolumes(volumes...)...)
	})
	add("resize NAME MIB", "Change the most that a volume may hold", 2, func(ctx context.Context, args []string) error {
		mib, err := strconv.Atoi(args[1])
		if err != nil {
			return fmt.Errorf("%q is not a number of MiB", args[1])
		}
		return a.printVolume(a.client.ResizeVolume(ctx, args[0], mib))
	})
	return command
}

func (a *app) printVolume(volume ramet.Volume, err error) error {
	if err != nil {
		return err
	}
	return a.print(volume, rowsOfVolumes(volume)...)
}

func rowsOfVolumes(volumes ...ramet.Volume) [][]any {
	rows := [][]any{{"NAME", "SIZE", "USED"}}
	for _, v := range volumes {
		if v.Host {
			rows = append(rows, []any{v.Name, "-", "the host's, read-only"})
		} else {
			rows = append(rows, []any{v.Name, fmt.Sprint(v.SizeMiB, " MiB"), mebibytes(v.UsedBytes)})
		}
	}
	return rows
}

package cli

import (
	"context"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func archiveCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "archive", Short: "Move paused sandboxes and snapshots off the host's disk"}
	add := subcommands(command)
	add("sandbox SANDBOX", "Pause a sandbox, and archive it now", 1, func(ctx context.Context, args []string) error {
		return a.printState(a.client.Sandbox(args[0]).Archive(ctx))
	})
	add("snapshot SNAPSHOT", "Archive a snapshot now", 1, func(ctx context.Context, args []string) error {
		return a.printSnapshot(a.client.ArchiveSnapshot(ctx, args[0]))
	})
	add("status", "Describe the archive", 0, func(ctx context.Context, _ []string) error {
		return a.printArchiveStatus(a.client.ArchiveStatus(ctx))
	})
	add("rotate", "Replace the archive's keys, and encrypt its contents again in the background", 0, func(ctx context.Context, _ []string) error {
		return a.printArchiveStatus(a.client.RotateArchiveKey(ctx))
	})
	return command
}

func (a *app) printArchiveStatus(s ramet.ArchiveStatus, err error) error {
	if err != nil {
		return err
	}
	return a.print(s,
		[]any{"snapshots", s.Snapshots},
		[]any{"under old keys", s.UnderOldKeys},
		[]any{"objects", s.Objects},
		[]any{"size", mebibytes(s.SizeBytes)},
	)
}

package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func snapshotCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "snapshot", Short: "Take, list, roll back to, export and import snapshots"}
	add := subcommands(command)
	var options ramet.SnapshotOptions
	take := add("take SANDBOX", "Store a sandbox's present state, and print the snapshot's id", 1, func(ctx context.Context, args []string) error {
		return a.printSnapshot(a.client.Sandbox(args[0]).Snapshot(ctx, options))
	})
	take.Flags().BoolVar(&options.FilesOnly, "files-only", false, "leave out the sandbox's processes and memory")
	add("ls", "List the snapshots", 0, a.listSnapshots)
	add("files SNAPSHOT", "List what a snapshot has changed over its template", 1, a.listSnapshotFiles)
	add("rm SNAPSHOT", "Delete a snapshot", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteSnapshot(ctx, args[0])
	})
	add("rollback SANDBOX SNAPSHOT", "Replace a sandbox's state with a snapshot's", 2, func(ctx context.Context, args []string) error {
		return a.printState(a.client.Sandbox(args[0]).RollBack(ctx, args[1]))
	})
	var export ramet.ExportOptions
	save := add("export SNAPSHOT FILE", "Write a snapshot's files to one file, or with - to standard output", 2, func(ctx context.Context, args []string) error {
		data, err := a.client.ExportSnapshot(ctx, args[0], export)
		if err != nil {
			return err
		}
		return saveDownload(data, args[1])
	})
	save.Flags().BoolVar(&export.WithoutImage, "without-image", false, "leave out the template's image, for a server that has it")
	save.Flags().BoolVar(&export.WithVariables, "with-variables", false, "include the sandbox's variables")
	save.Flags().BoolVar(&export.WithMemory, "with-memory", false, "include the programs and their memory, which holds the variables and all else that the programs have seen")
	load := add("import FILE", "Import a snapshot, or without an admin key only its files", 1, func(ctx context.Context, args []string) error {
		file, err := openInput(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		return a.printSnapshot(a.client.ImportSnapshot(ctx, options.Name, file))
	})
	for _, sub := range []*cobra.Command{take, load} {
		sub.Flags().StringVar(&options.Name, "name", "", "a name that works wherever the id does")
	}
	return command
}

func (a *app) printSnapshot(s ramet.Snapshot, err error) error {
	if err != nil {
		return err
	}
	return a.print(s, []any{s.ID})
}

func (a *app) listSnapshots(ctx context.Context, _ []string) error {
	snapshots, err := a.client.ListSnapshots(ctx)
	if err != nil {
		return err
	}
	rows := [][]any{{"ID", "NAME", "SANDBOX", "HOLDS", "SIZE", "AGE"}}
	for _, s := range snapshots {
		holds := "memory and files"
		if s.FilesOnly {
			holds = "files"
		}
		if s.Network.Disabled {
			holds += ", no network"
		} else if s.Network.Allow != nil || s.Network.Deny != nil {
			holds += ", network rules"
		}
		if s.Archived {
			holds += ", archived"
		}
		rows = append(rows, []any{s.ID, cmp.Or(s.Name, "-"), cmp.Or(s.SandboxID, "-"), holds, fmt.Sprint(s.SizeBytes>>20, " MiB"), age(s.CreatedAt)})
	}
	return a.print(snapshots, rows...)
}

func (a *app) listSnapshotFiles(ctx context.Context, args []string) error {
	files, err := a.client.SnapshotFiles(ctx, args[0])
	if err != nil {
		return err
	}
	var rows [][]any
	for _, file := range files {
		rows = append(rows, []any{file.Type, file.Mode, file.Size, file.Path})
	}
	return a.print(files, rows...)
}

package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func filesCommand(a *app) *cobra.Command {
	var user string
	var recursive bool
	command := &cobra.Command{Use: "files", Short: "List, make, move, remove and watch files in a sandbox"}
	command.Long = command.Short + ". All of these commands but watch also take @VOLUME in place of a sandbox."
	command.PersistentFlags().StringVarP(&user, "user", "u", "", "the user whose permissions apply (default user)")
	add := func(use, short string, count cobra.PositionalArgs, run func(ctx context.Context, files ramet.Files, paths []string) error) *cobra.Command {
		sub := &cobra.Command{
			Use:               use,
			Short:             short,
			Args:              count,
			ValidArgsFunction: a.completeSandbox,
			RunE: action(func(ctx context.Context, args []string) error {
				return run(ctx, a.filesOf(args[0], user), args[1:])
			}),
		}
		command.AddCommand(sub)
		return sub
	}
	add("stat SANDBOX PATH", "Describe a file", arguments(2, 2), func(ctx context.Context, files ramet.Files, paths []string) error {
		return a.printFile(files.Stat(ctx, paths[0]))
	})
	add("mkdir SANDBOX PATH", "Make a directory and its parents", arguments(2, 2), func(ctx context.Context, files ramet.Files, paths []string) error {
		return a.printFile(files.MakeDir(ctx, paths[0]))
	})
	add("mv SANDBOX PATH DESTINATION", "Rename a file or a directory", arguments(3, 3), func(ctx context.Context, files ramet.Files, paths []string) error {
		return a.printFile(files.Move(ctx, paths[0], paths[1]))
	})
	list := add("ls SANDBOX [PATH]", "List a directory", arguments(1, 2), func(ctx context.Context, files ramet.Files, paths []string) error {
		found, err := files.List(ctx, argumentOr(paths, 0, "."), recursive)
		if err != nil {
			return err
		}
		return a.print(found, rowsOfFiles(found...)...)
	})
	remove := add("rm SANDBOX PATH", "Remove a file or a directory", arguments(2, 2), func(ctx context.Context, files ramet.Files, paths []string) error {
		return files.Remove(ctx, paths[0], recursive)
	})
	watch := add("watch SANDBOX [PATH]", "Print changes as they happen", arguments(1, 2), func(ctx context.Context, files ramet.Files, paths []string) error {
		watcher, err := files.Watch(ctx, argumentOr(paths, 0, "."), recursive)
		if err != nil {
			return err
		}
		defer watcher.Close()
		return unlessInterrupted(ctx, a.printFileEvents(watcher))
	})
	for _, sub := range []*cobra.Command{list, remove, watch} {
		sub.Flags().BoolVarP(&recursive, "recursive", "r", false, "include everything below the directory")
	}
	return command
}

func (a *app) printFile(file ramet.File, err error) error {
	if err != nil {
		return err
	}
	return a.print(file, rowsOfFiles(file)...)
}

func rowsOfFiles(files ...ramet.File) [][]any {
	var rows [][]any
	for _, f := range files {
		name := f.Path
		if f.Target != "" {
			name += " -> " + f.Target
		}
		rows = append(rows, []any{f.Type, f.Mode, f.Owner, f.Group, f.Size, localTime(f.ModifiedAt), name})
	}
	return rows
}

func (a *app) printFileEvents(watcher *ramet.Watcher) error {
	for {
		event, err := watcher.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := a.printLine(event, event.Type, event.Path); err != nil {
			return err
		}
	}
}

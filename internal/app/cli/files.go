package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func (a *app) printFiles(value any, files ...ramet.File) error {
	var rows [][]any
	for _, f := range files {
		name := f.Path
		if f.Target != "" {
			name += " -> " + f.Target
		}
		rows = append(rows, []any{f.Type, f.Mode, f.Owner, f.Group, f.Size, f.ModifiedAt.Local().Format(time.DateTime), name})
	}
	return a.print(value, rows...)
}

func (a *app) filesCommand() *cobra.Command {
	var user string
	var recursive bool
	command := &cobra.Command{Use: "files", Short: "List, make, move, remove and watch files in a sandbox", Long: "List, make, move, remove and watch files in a sandbox. All but watch also take @VOLUME in its place."}
	command.PersistentFlags().StringVarP(&user, "user", "u", "", "whose permissions apply (default user)")
	add := func(use, short string, least, most int, run func(ctx context.Context, files ramet.Files, paths []string) error) *cobra.Command {
		sub := &cobra.Command{
			Use: use, Short: short, Args: arguments(least, most), ValidArgsFunction: a.completeSandbox,
			RunE: action(func(ctx context.Context, args []string) error {
				return run(ctx, a.filesOf(args[0], user), append(args[1:], "."))
			}),
		}
		command.AddCommand(sub)
		return sub
	}
	one := func(file ramet.File, err error) error {
		if err != nil {
			return err
		}
		return a.printFiles(file, file)
	}
	add("stat SANDBOX PATH", "Describe a file", 2, 2, func(ctx context.Context, files ramet.Files, paths []string) error {
		return one(files.Stat(ctx, paths[0]))
	})
	add("mkdir SANDBOX PATH", "Make a directory and its parents", 2, 2, func(ctx context.Context, files ramet.Files, paths []string) error {
		return one(files.MakeDir(ctx, paths[0]))
	})
	add("mv SANDBOX PATH DESTINATION", "Rename a file or a directory", 3, 3, func(ctx context.Context, files ramet.Files, paths []string) error {
		return one(files.Move(ctx, paths[0], paths[1]))
	})
	for _, sub := range []*cobra.Command{
		add("ls SANDBOX [PATH]", "List a directory", 1, 2, func(ctx context.Context, files ramet.Files, paths []string) error {
			found, err := files.List(ctx, paths[0], recursive)
			if err != nil {
				return err
			}
			return a.printFiles(found, found...)
		}),
		add("rm SANDBOX PATH", "Remove a file or a directory", 2, 2, func(ctx context.Context, files ramet.Files, paths []string) error {
			return files.Remove(ctx, paths[0], recursive)
		}),
		add("watch SANDBOX [PATH]", "Print changes as they happen", 1, 2, func(ctx context.Context, files ramet.Files, paths []string) error {
			return a.watch(ctx, files, paths[0], recursive)
		}),
	} {
		sub.Flags().BoolVarP(&recursive, "recursive", "r", false, "and all that is under it")
	}
	return command
}

func (a *app) watch(ctx context.Context, files ramet.Files, path string, recursive bool) error {
	watcher, err := files.Watch(ctx, path, recursive)
	if err != nil {
		return err
	}
	defer watcher.Close()
	for err == nil {
		var event ramet.FileEvent
		if event, err = watcher.Next(); err == nil && a.json {
			err = json.NewEncoder(os.Stdout).Encode(event)
		} else if err == nil {
			err = a.print(nil, []any{event.Type, event.Path})
		}
	}
	if errors.Is(err, io.EOF) || ctx.Err() != nil {
		return nil
	}
	return err
}

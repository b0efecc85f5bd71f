package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func (a *app) gradeCommand() *cobra.Command {
	var options ramet.GradeOptions
	var run execOptions
	var hidden []string
	command := &cobra.Command{
		Use: "grade [flags] SNAPSHOT WORK LINE", Short: "Run a line on a trusted snapshot, with only the permitted files of some work", Args: arguments(3, 3),
		DisableFlagsInUseLine: true,
	}
	command.Long = command.Short + ".\nThe exit code is the line's, or 124 after a timeout, or 125 if Ramet failed." + refHelp
	patternFlags(command.Flags(), &options.Paths, &options.Exclude)
	run.addFlags(command.Flags())
	command.Flags().StringArrayVar(&hidden, "hidden", nil, "LOCAL:PATH, a file to add at an absolute path; may be repeated")
	command.Flags().BoolVar(&options.FilesOnly, "files-only", false, "leave out the snapshot's own processes too")
	return passingExitCode(command, func(ctx context.Context, args []string) error {
		line, err := run.build(args[2:])
		if err != nil {
			return err
		}
		options.Snapshot, options.Line, options.Env, options.Dir, options.User, options.Timeout = args[0], line.Line, line.Env, line.Dir, line.User, line.Timeout
		if options.Work, err = parseRef(args[1]); err != nil {
			return err
		}
		if options.Hidden, err = readHidden(hidden); err != nil {
			return err
		}
		grade, err := a.client.Grade(ctx, options)
		if err != nil {
			return err
		}
		if !a.json {
			fmt.Fprintf(os.Stderr, "ramet: %d changes applied, %d ignored\n%s", grade.AppliedCount, grade.IgnoredCount, grade.Stderr)
			fmt.Print(grade.Stdout)
		}
		return cmp.Or(a.print(grade), exitOf(grade.Exit))
	})
}

func readHidden(pairs []string) (files []ramet.HiddenFile, err error) {
	for _, pair := range pairs {
		local, path, ok := strings.Cut(pair, ":/")
		if !ok {
			return nil, fmt.Errorf("--hidden %s: give LOCAL:PATH, with an absolute PATH", pair)
		}
		data, readErr := os.ReadFile(local)
		info, statErr := os.Stat(local)
		if err := cmp.Or(readErr, statErr); err != nil {
			return nil, err
		}
		files = append(files, ramet.HiddenFile{Path: "/" + path, Data: data, Executable: info.Mode()&0o100 != 0})
	}
	return files, nil
}

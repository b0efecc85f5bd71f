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
	command.Flags().StringVar(&options.Setup, "setup", "", "a line to run first, as --user; what it starts in the background goes on")
	command.Flags().StringVar(&options.Grader, "grader", "", "a user that alone can read the hidden files, and runs LINE")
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
			explainGrade(grade)
			fmt.Fprint(os.Stderr, grade.Stderr)
			fmt.Print(grade.Stdout)
		}
		return cmp.Or(a.print(grade), exitOf(grade.Exit))
	})
}

func explainGrade(grade ramet.Grade) {
	const mostHooks = 20
	fmt.Fprintf(os.Stderr, "ramet: %d changes applied, %d ignored\n", grade.AppliedCount, grade.IgnoredCount)
	for i, hook := range grade.IgnoredHooks {
		if i == mostHooks {
			fmt.Fprintln(os.Stderr, "ramet: more such files were ignored; --json lists them")
			break
		}
		fmt.Fprintf(os.Stderr, "ramet: ignored %s, which hooks an interpreter or a test runner; name it in --path to take it\n", printable(hook, ""))
	}
	if grade.SetupFailed {
		fmt.Fprintln(os.Stderr, "ramet: the setup has failed, so the line has not run")
	}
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

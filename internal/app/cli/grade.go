package cli

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func gradeCommand(a *app) *cobra.Command {
	var options ramet.GradeOptions
	var run execOptions
	var hidden []string
	command := &cobra.Command{
		Use:                   "grade [flags] SNAPSHOT WORK LINE",
		Short:                 "Run a shell line on a trusted snapshot, with only the permitted files of some work",
		Args:                  arguments(3, 3),
		DisableFlagsInUseLine: true,
	}
	command.Long = command.Short + ".\nThe exit code is the line's, or 124 after a timeout, or 125 if Ramet failed." + refHelp
	patternFlags(command.Flags(), &options.Paths, &options.Exclude)
	run.addFlags(command.Flags())
	command.Flags().StringArrayVar(&hidden, "hidden", nil, "LOCAL:PATH, a file to add at an absolute path; may be repeated")
	command.Flags().BoolVar(&options.FilesOnly, "files-only", false, "leave out the snapshot's own processes too")
	command.Flags().StringVar(&options.Setup, "setup", "", "a line to run first, as --user; the programs that it starts in the background keep running")
	command.Flags().StringVar(&options.Grader, "grader", "", "the user that runs LINE, and that alone can read the hidden files")
	return passingExitCode(command, func(ctx context.Context, args []string) error {
		line, err := run.build(args[2:])
		if err != nil {
			return err
		}
		options.Snapshot = args[0]
		options.Line = line.Line
		options.Env = line.Env
		options.Dir = line.Dir
		options.User = line.User
		options.Timeout = line.Timeout
		options.Work, err = parseRef(args[1])
		if err != nil {
			return err
		}
		options.Hidden, err = readHidden(hidden)
		if err != nil {
			return err
		}
		grade, err := a.client.Grade(ctx, options)
		if err != nil {
			return err
		}
		if err := a.printGrade(grade); err != nil {
			return err
		}
		return exitOf(grade.Exit)
	})
}

func (a *app) printGrade(grade ramet.Grade) error {
	if a.json {
		return a.print(grade)
	}
	explainGrade(grade)
	fmt.Fprint(os.Stderr, grade.Stderr)
	fmt.Print(grade.Stdout)
	return nil
}

func explainGrade(grade ramet.Grade) {
	const maxHooks = 20
	fmt.Fprintf(os.Stderr, "ramet: %d changes applied, %d ignored\n", grade.AppliedCount, grade.IgnoredCount)
	for i, hook := range grade.IgnoredHooks {
		if i == maxHooks {
			fmt.Fprintln(os.Stderr, "ramet: more such files were ignored; --json lists them")
			break
		}
		fmt.Fprintf(os.Stderr, "ramet: ignored %s, which hooks an interpreter or a test runner; name it in --path to take it\n", printable(hook, ""))
	}
	if grade.SetupFailed {
		fmt.Fprintln(os.Stderr, "ramet: the setup has failed, so the line has not run")
	}
}

func readHidden(pairs []string) ([]ramet.HiddenFile, error) {
	var files []ramet.HiddenFile
	for _, pair := range pairs {
		local, path, ok := strings.Cut(pair, ":/")
		if !ok {
			return nil, fmt.Errorf("--hidden %s: give LOCAL:PATH, with an absolute PATH", pair)
		}
		data, err := os.ReadFile(local)
		if err != nil {
			return nil, err
		}
		info, err := os.Stat(local)
		if err != nil {
			return nil, err
		}
		files = append(files, ramet.HiddenFile{Path: "/" + path, Data: data, Executable: info.Mode()&0o100 != 0})
	}
	return files, nil
}

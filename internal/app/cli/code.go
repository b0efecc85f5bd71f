package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

const mostCode = 4 << 20

func (a *app) codeCommand() *cobra.Command {
	var cell ramet.Cell
	var figures string
	command := &cobra.Command{
		Use: "code [flags] SANDBOX [CODE]", Short: "Run code in an interpreter that keeps its variables", Args: arguments(1, 2), ValidArgsFunction: a.completeSandbox,
		Long: "Run code in an interpreter that keeps its variables. Without CODE, it is read from standard input.\n\n" +
			"The exit code is 1 after an exception, 124 after a timeout, and 125 if the interpreter died or Ramet failed.",
		DisableFlagsInUseLine: true,
	}
	command.Flags().StringVarP(&cell.Language, "language", "l", "", "python, javascript, typescript, bash or a Jupyter kernel (default python)")
	command.Flags().StringVarP(&cell.Context, "context", "c", "", "the interpreter (default the language's own)")
	command.Flags().DurationVar(&cell.Timeout, "timeout", 0, "interrupt the code after this long")
	command.Flags().StringVar(&figures, "figures", "", "a directory in which to save the figures, as figure-N.png")
	return passingExitCode(command, func(ctx context.Context, args []string) error {
		if len(args) == 2 {
			cell.Code = args[1]
		} else if code, err := io.ReadAll(io.LimitReader(os.Stdin, mostCode+1)); err != nil {
			return err
		} else if len(code) > mostCode {
			return fmt.Errorf("the code is past the limit of %d bytes", mostCode)
		} else {
			cell.Code = string(code)
		}
		if !a.json {
			cell.Stdout, cell.Stderr = os.Stdout, os.Stderr
			cell.OnResult = func(result ramet.CellResult) { fmt.Println(printable(result.Text(), "\n\t")) }
		}
		sandbox := a.client.Sandbox(args[0])
		cell.IdempotencyKey = rand.Text()
		execution, err := sandbox.RunCell(ctx, cell)
		if ctx.Err() != nil {
			err = cmp.Or(sandbox.Cancel(context.WithoutCancel(ctx), cell.IdempotencyKey), errors.New("interrupted"))
		}
		if err != nil {
			return err
		}
		return cmp.Or(saveFigures(figures, execution.Results), a.print(execution), a.cellExit(execution))
	})
}

func saveFigures(dir string, results []ramet.CellResult) error {
	count := 0
	for _, result := range results {
		if image := result.PNG(); image != nil && dir != "" {
			count++
			if err := saveFile(bytes.NewReader(image), filepath.Join(dir, fmt.Sprintf("figure-%d.png", count)), 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *app) cellExit(e ramet.Execution) error {
	if e.Error != nil && !a.json {
		fmt.Fprintln(os.Stderr, printable(strings.TrimSpace(cmp.Or(e.Error.Traceback, e.Error.Name+": "+e.Error.Value)), "\n\t"))
	}
	if e.Truncated && !a.json {
		fmt.Fprintln(os.Stderr, "ramet: some of the output is left out")
	}
	switch e.Outcome {
	case ramet.CellOK:
		return nil
	case ramet.CellFailed:
		return exitError{code: 1}
	case ramet.TimedOut:
		return exitError{exitTimedOut, errors.New(e.Detail)}
	}
	return errors.New(e.Detail)
}

func (a *app) contextCommand() *cobra.Command {
	command := &cobra.Command{Use: "context", Short: "Start, list, interrupt, restart and delete interpreters"}
	add := subcommands(command)
	var options ramet.ContextOptions
	flags := add("create SANDBOX", "Start another interpreter, and print its id", 1, func(ctx context.Context, args []string) error {
		created, err := a.client.Sandbox(args[0]).CreateContext(ctx, options)
		if err != nil {
			return err
		}
		return a.print(created, []any{created.ID})
	}).Flags()
	flags.StringVarP(&options.Language, "language", "l", "", "its language (default python)")
	flags.StringVarP(&options.Dir, "cwd", "w", "", "the working directory (default the user's home)")
	flags.StringVarP(&options.User, "user", "u", "", "USER or USER:GROUP (default user)")
	add("ls SANDBOX", "List the interpreters", 1, func(ctx context.Context, args []string) error {
		contexts, err := a.client.Sandbox(args[0]).Contexts(ctx)
		if err != nil {
			return err
		}
		rows := [][]any{{"ID", "LANGUAGE", "STATE"}}
		for _, c := range contexts {
			rows = append(rows, []any{c.ID, c.Language, c.State})
		}
		return a.print(contexts, rows...)
	})
	act := func(do func(*ramet.Sandbox, context.Context, string) error) func(context.Context, []string) error {
		return func(ctx context.Context, args []string) error { return do(a.client.Sandbox(args[0]), ctx, args[1]) }
	}
	add("interrupt SANDBOX CONTEXT", "Interrupt the running code, and keep the variables", 2, act((*ramet.Sandbox).InterruptContext))
	add("restart SANDBOX CONTEXT", "Start an interpreter afresh", 2, act((*ramet.Sandbox).RestartContext))
	add("rm SANDBOX CONTEXT", "End an interpreter with all that it started", 2, act((*ramet.Sandbox).DeleteContext))
	return command
}

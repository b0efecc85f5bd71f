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

func codeCommand(a *app) *cobra.Command {
	var cell ramet.Cell
	var figures string
	command := &cobra.Command{
		Use:               "code [flags] SANDBOX [CODE]",
		Short:             "Run code in an interpreter that keeps its variables",
		Args:              arguments(1, 2),
		ValidArgsFunction: a.completeSandbox,
		Long: "Run code in an interpreter that keeps its variables. Without CODE, the code is read from standard input.\n\n" +
			"The exit code is 1 after an exception, 124 after a timeout, and 125 if the interpreter died or Ramet failed.",
		DisableFlagsInUseLine: true,
	}
	command.Flags().StringVarP(&cell.Language, "language", "l", "", "python, javascript, typescript, bash or a Jupyter kernel (default python)")
	command.Flags().StringVarP(&cell.Context, "context", "c", "", "the interpreter (default the language's own)")
	command.Flags().DurationVar(&cell.Timeout, "timeout", 0, "interrupt the code after this long")
	command.Flags().StringVar(&figures, "figures", "", "a directory in which to save the figures, as figure-N.png")
	return passingExitCode(command, func(ctx context.Context, args []string) error {
		code, err := readCode(args)
		if err != nil {
			return err
		}
		cell.Code = code
		execution, err := a.runCell(ctx, a.client.Sandbox(args[0]), cell)
		if err != nil {
			return err
		}
		// The code has run, so its outcome is shown even if the figures cannot be saved.
		saveErr := saveFigures(figures, execution.Results)
		printErr := a.printExecution(execution)
		if err := errors.Join(saveErr, printErr); err != nil {
			return err
		}
		return cellExit(execution)
	})
}

// readCode returns the second argument, or without that the standard input.
func readCode(args []string) (string, error) {
	if len(args) == 2 {
		return args[1], nil
	}
	const maxBytes = 4 << 20
	code, err := io.ReadAll(io.LimitReader(os.Stdin, maxBytes+1))
	if err != nil {
		return "", err
	}
	if len(code) > maxBytes {
		return "", fmt.Errorf("the code is past the limit of %d bytes", maxBytes)
	}
	return string(code), nil
}

// runCell shows the output as it comes, and cancels the cell if the user interrupts this program.
func (a *app) runCell(ctx context.Context, sandbox *ramet.Sandbox, cell ramet.Cell) (ramet.Execution, error) {
	if !a.json {
		cell.Stdout = os.Stdout
		cell.Stderr = os.Stderr
		cell.OnResult = func(result ramet.CellResult) { fmt.Println(printable(result.Text(), "\n\t")) }
	}
	cell.IdempotencyKey = rand.Text()
	execution, err := sandbox.RunCell(ctx, cell)
	if ctx.Err() == nil {
		return execution, err
	}
	if err := sandbox.Cancel(context.WithoutCancel(ctx), cell.IdempotencyKey); err != nil {
		return execution, err
	}
	return execution, errors.New("interrupted")
}

func saveFigures(dir string, results []ramet.CellResult) error {
	if dir == "" {
		return nil
	}
	count := 0
	for _, result := range results {
		image := result.PNG()
		if image == nil {
			continue
		}
		count++
		file := filepath.Join(dir, fmt.Sprintf("figure-%d.png", count))
		if err := saveFile(bytes.NewReader(image), file, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// printExecution shows what runCell has not shown already.
func (a *app) printExecution(e ramet.Execution) error {
	if a.json {
		return a.print(e)
	}
	if e.Error != nil {
		exception := cmp.Or(e.Error.Traceback, e.Error.Name+": "+e.Error.Value)
		fmt.Fprintln(os.Stderr, printable(strings.TrimSpace(exception), "\n\t"))
	}
	if e.Truncated {
		fmt.Fprintln(os.Stderr, "ramet: some of the output is left out")
	}
	return nil
}

func cellExit(e ramet.Execution) error {
	switch e.Outcome {
	case ramet.CellOK:
		return nil
	case ramet.CellFailed:
		return exitError{code: 1}
	case ramet.TimedOut:
		return exitError{code: exitTimedOut, cause: errors.New(e.Detail)}
	}
	return errors.New(e.Detail)
}

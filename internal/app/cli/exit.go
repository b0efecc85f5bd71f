package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

// The exit codes of run, exec and shell, besides the command's own. They follow timeout(1) and env(1).
const (
	exitTimedOut = 124
	exitRamet    = 125
	exitNotFound = 127
)

// exitError ends the program with a code. Without a cause it prints nothing.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

func (e exitError) Unwrap() error { return e.cause }

// report prints an error with a hint at what to do next, and returns the program's exit code.
func (a *app) report(err error) int {
	if err == nil {
		return 0
	}
	exit, isExit := errors.AsType[exitError](err)
	if isExit && exit.cause == nil {
		return exit.code
	}
	code := max(exit.code, 1)
	if a.json {
		refusal, isRefusal := errors.AsType[*ramet.Error](err)
		if !isRefusal {
			refusal = &ramet.Error{Code: "client", Message: err.Error()}
		}
		_ = json.NewEncoder(os.Stderr).Encode(refusal) // There is nowhere else to report a failure.
		return code
	}
	fmt.Fprintln(os.Stderr, "ramet:", printable(err.Error(), "\n\t"))
	if hint := hintFor(err); hint != "" {
		fmt.Fprintln(os.Stderr, hint)
	}
	return code
}

func hintFor(err error) string {
	_, unreachable := errors.AsType[*ramet.ConnectionError](err)
	switch {
	case unreachable:
		return "Start a server with `sudo ramet serve`, or set RAMET_URL to one."
	case ramet.Is(err, ramet.Unauthenticated):
		return "Set RAMET_API_KEY. A server keeps its first key in the file api-key of its data directory."
	case ramet.Is(err, ramet.StateLost):
		return "Run `ramet resume` with its id or name."
	}
	return ""
}

// passingExitCode sets the action of a command that exits with the code of a program in a sandbox.
// Ramet's own failures, which include wrong flags and arguments, get codes that a script can tell from the program's.
func passingExitCode(command *cobra.Command, run runFunc) *cobra.Command {
	checkArgs := command.Args
	command.Args = func(c *cobra.Command, args []string) error {
		return withExitCode(checkArgs(c, args))
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return withExitCode(fmt.Errorf("%w; put -- before a command that has flags of its own", err))
	})
	command.RunE = action(func(ctx context.Context, args []string) error {
		return withExitCode(run(ctx, args))
	})
	return command
}

// withExitCode gives an error one of Ramet's own exit codes, unless the error has a code already.
func withExitCode(err error) error {
	_, hasCode := errors.AsType[exitError](err)
	switch {
	case err == nil || hasCode:
		return err
	case ramet.Is(err, ramet.CommandNotFound):
		return exitError{code: exitNotFound, cause: err}
	}
	return exitError{code: exitRamet, cause: err}
}

// exitOf returns the exitError that stands for the outcome of a program in a sandbox.
func exitOf(exit ramet.Exit) error {
	result := exitError{code: exit.ExitCode}
	switch exit.Outcome {
	case ramet.TimedOut:
		result.code = exitTimedOut
	case ramet.SandboxLost, ramet.ImageFailed:
		result.code = exitRamet
	}
	if exit.Detail != "" {
		result.cause = errors.New(exit.Detail)
	}
	return result
}

// exitAfterGap is exitOf for a program of whose output some was dropped.
// That is never a success, or a script would take a part of the output for the whole.
func exitAfterGap(exit ramet.Exit) error {
	if exit.ExitCode == 0 {
		exit.ExitCode = exitRamet
	}
	return exitOf(exit)
}

// unlessInterrupted drops the error of a command that is meant to run until the user interrupts it.
func unlessInterrupted(ctx context.Context, err error) error {
	select {
	case <-ctx.Done():
		return nil
	default:
		return err
	}
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	ramet "ramet/sdk/go"
)

const commandHelp = `

One word is a line for bash; several are a program and its arguments. Piped
input is passed on, and so are interrupts: a second one kills the command.

The exit code is the command's. It is 124 after a timeout, 127 if there is no
such program, and 125 if Ramet failed or the sandbox was lost.`

// execOptions are the flags of run, exec and shell.
type execOptions struct {
	command ramet.Command
	env     envOptions
	tty     bool
	noStdin bool
}

func (o *execOptions) addFlags(flags *pflag.FlagSet) {
	o.env.addFlags(flags)
	flags.StringVarP(&o.command.Dir, "cwd", "w", "", "the working directory (default the user's home)")
	flags.StringVarP(&o.command.User, "user", "u", "", "USER or USER:GROUP (default user)")
	flags.DurationVar(&o.command.Timeout, "timeout", 0, "kill the command and all that it started after this long")
}

func (o *execOptions) addInputFlags(flags *pflag.FlagSet) {
	o.addFlags(flags)
	flags.BoolVarP(&o.tty, "tty", "t", false, "run on a terminal")
	flags.BoolVarP(&o.noStdin, "no-stdin", "n", false, "leave piped input unread")
}

func (o *execOptions) build(words []string) (command ramet.Command, err error) {
	command = o.command
	if len(words) == 1 {
		command.Line = words[0]
	} else {
		command.Argv = words
	}
	command.Env, err = o.env.read()
	return command, err
}

// passingExitCode keeps Ramet's own failures apart from the command's.
func passingExitCode(command *cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
	ours := func(err error) error {
		if _, decided := errors.AsType[exitError](err); decided || err == nil {
			return err
		} else if ramet.Is(err, ramet.CommandNotFound) {
			return exitError{exitNotFound, err}
		}
		return exitError{exitRamet, err}
	}
	check := command.Args
	command.Args = func(c *cobra.Command, args []string) error { return ours(check(c, args)) }
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return ours(fmt.Errorf("%w; put -- before a command that has flags of its own", err))
	})
	command.RunE = action(func(ctx context.Context, args []string) error { return ours(run(ctx, args)) })
	return command
}

func (a *app) runCommand() *cobra.Command {
	var create ramet.CreateOptions
	var options execOptions
	command := &cobra.Command{Use: "run [flags] -- COMMAND...", Short: "Run a command in a new sandbox, and delete it", Args: arguments(1, -1), DisableFlagsInUseLine: true}
	command.Long = command.Short + ". Without --ttl, it lives\nas long as the command runs." + commandHelp
	sandboxFlags(command.Flags(), &create)
	options.addInputFlags(command.Flags())
	command.Flags().SetInterspersed(false)
	return passingExitCode(command, func(ctx context.Context, words []string) error {
		return a.inNewSandbox(ctx, create, func(sandbox *ramet.Sandbox) error { return a.execute(ctx, sandbox, &options, words) })
	})
}

func (a *app) inNewSandbox(ctx context.Context, options ramet.CreateOptions, use func(*ramet.Sandbox) error) error {
	sandbox, err := a.create(ctx, options)
	if err != nil {
		return err
	}
	defer sandbox.Delete(context.WithoutCancel(ctx)) //nolint:errcheck // Its time to live ends it otherwise.
	if options.TTL == 0 {
		// Renewed, not made long: if this program is killed, the sandbox soon follows.
		renewing, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			for ttl := sandbox.ExpiresAt.Sub(sandbox.CreatedAt); renewing.Err() == nil; {
				time.Sleep(ttl / 5)
				_, _ = sandbox.SetTTL(renewing, ttl) // The command's outcome tells if the sandbox is gone.
			}
		}()
	}
	return use(sandbox)
}

func (a *app) execCommand() *cobra.Command {
	var options execOptions
	var detach bool
	command := &cobra.Command{
		Use: "exec [flags] SANDBOX -- COMMAND...", Short: "Run a command in a sandbox", Args: arguments(2, -1),
		ValidArgsFunction: a.completeSandbox, DisableFlagsInUseLine: true,
	}
	command.Long = command.Short + "." + commandHelp
	options.addInputFlags(command.Flags())
	command.Flags().BoolVarP(&detach, "detach", "d", false, "start it in the background, and print its id")
	return passingExitCode(command, func(ctx context.Context, args []string) error {
		sandbox := a.client.Sandbox(args[0])
		if !detach {
			return a.execute(ctx, sandbox, &options, args[1:])
		}
		command, err := options.build(args[1:])
		if err != nil {
			return err
		}
		if options.tty {
			command.PTY = terminalSize()
		}
		process, err := sandbox.Start(ctx, command)
		if err != nil {
			return err
		}
		return a.print(process, []any{process.ID})
	})
}

func (a *app) shellCommand() *cobra.Command {
	options := execOptions{tty: true}
	command := &cobra.Command{Use: "shell [SANDBOX]", Short: "Open a shell in a sandbox, or in a new one", Args: arguments(0, 1), ValidArgsFunction: a.completeSandbox}
	options.addFlags(command.Flags())
	return passingExitCode(command, func(ctx context.Context, args []string) error {
		shell := func(sandbox *ramet.Sandbox) error {
			return a.execute(ctx, sandbox, &options, []string{`exec "$SHELL" -l`})
		}
		if len(args) == 0 {
			return a.inNewSandbox(ctx, ramet.CreateOptions{}, shell)
		}
		return shell(a.client.Sandbox(args[0]))
	})
}

func (a *app) execute(ctx context.Context, sandbox *ramet.Sandbox, options *execOptions, words []string) error {
	command, err := options.build(words)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var stdout, stderr strings.Builder
	streams := ramet.Streams{Stdout: os.Stdout, Stderr: os.Stderr}
	if a.json {
		streams.Stdout, streams.Stderr = &stdout, &stderr
	}
	if info, err := os.Stdin.Stat(); err == nil && !options.noStdin && (options.tty || info.Mode()&fs.ModeCharDevice == 0) {
		streams.Stdin = os.Stdin
	}
	var process *ramet.Process
	streams.Started = func(p *ramet.Process) {
		process = p
		a.forwardSignals(ctx, p)
	}
	restore := func() {}
	if options.tty {
		command.PTY = terminalSize()
		if saved, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
			restore = func() { _ = term.Restore(int(os.Stdin.Fd()), saved) }
		}
	}
	ignoreBrokenPipe()
	exit, err := sandbox.Stream(ctx, command, streams)
	restore()
	if errors.Is(err, syscall.EPIPE) { // As in `ramet run -- yes | head`.
		_ = process.Signal(ctx, "SIGPIPE")
		return exitError{code: 128 + int(syscall.SIGPIPE)}
	} else if ramet.Is(err, ramet.OutputDropped) && exit.Outcome != "" {
		fmt.Fprintln(os.Stderr, "ramet:", err)
	} else if err != nil {
		return err
	}
	if a.json {
		if err := a.print(ramet.Result{Exit: exit, Stdout: stdout.String(), Stderr: stderr.String()}); err != nil {
			return err
		}
		exit.Detail = ""
	}
	if err != nil {
		return exitAfterGap(exit)
	}
	return exitOf(exit)
}

// exitAfterGap is never a success, or a script would take a part of the output for the whole.
func exitAfterGap(exit ramet.Exit) error {
	if exit.ExitCode == 0 {
		exit.ExitCode = exitRamet
	}
	return exitOf(exit)
}

func exitOf(exit ramet.Exit) error {
	result := exitError{code: exit.ExitCode}
	switch exit.Outcome {
	case ramet.TimedOut:
		result.code = exitTimedOut
	case ramet.SandboxLost:
		result.code = exitRamet
	}
	if exit.Detail != "" {
		result.cause = errors.New(exit.Detail)
	}
	return result
}

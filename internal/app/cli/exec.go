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

	ramet "ramet/sdk/go"
)

const commandHelp = `

A single word is a line for bash. Several words are a program and its arguments.
Piped input is passed on, and so are interrupts. A second interrupt kills the command.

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

// build returns the command for the words on the command line.
func (o *execOptions) build(words []string) (ramet.Command, error) {
	env, err := o.env.read()
	if err != nil {
		return ramet.Command{}, err
	}
	command := o.command
	command.Env = env
	if len(words) == 1 {
		command.Line = words[0]
	} else {
		command.Argv = words
	}
	if o.tty {
		command.PTY = terminalSize()
	}
	return command, nil
}

// passesStdin reports whether the command gets this program's input. A terminal is read only for a command that runs on one.
func (o *execOptions) passesStdin() bool {
	info, err := os.Stdin.Stat()
	if err != nil || o.noStdin {
		return false
	}
	return o.tty || info.Mode()&fs.ModeCharDevice == 0
}

func runCommand(a *app) *cobra.Command {
	var create ramet.CreateOptions
	var options execOptions
	command := &cobra.Command{
		Use:                   "run [flags] -- COMMAND...",
		Short:                 "Run a command in a new sandbox, and delete the sandbox",
		Args:                  arguments(1, unlimited),
		DisableFlagsInUseLine: true,
	}
	command.Long = command.Short + ". Without --ttl,\nthe sandbox lives as long as the command runs." + commandHelp
	sandboxFlags(command.Flags(), &create)
	options.addInputFlags(command.Flags())
	command.Flags().SetInterspersed(false)
	return passingExitCode(command, func(ctx context.Context, words []string) error {
		if create.UseEntrypoint { // The entrypoint needs the variables too, and the command inherits the sandbox's.
			env, err := options.env.read()
			if err != nil {
				return err
			}
			create.Env = env
			options.env = envOptions{}
		}
		return a.inNewSandbox(ctx, create, func(sandbox *ramet.Sandbox) error {
			return a.execute(ctx, sandbox, &options, words)
		})
	})
}

// inNewSandbox creates a sandbox for the duration of a call to use.
func (a *app) inNewSandbox(ctx context.Context, options ramet.CreateOptions, use func(*ramet.Sandbox) error) error {
	sandbox, err := a.create(ctx, options)
	if err != nil {
		return err
	}
	defer sandbox.Delete(context.WithoutCancel(ctx)) //nolint:errcheck // If this fails, the time to live ends the sandbox.
	if options.TTL == 0 {
		renewing, stop := context.WithCancel(ctx)
		defer stop()
		go keepAlive(renewing, sandbox)
	}
	return use(sandbox)
}

// keepAlive renews a sandbox's time to live until ctx ends. A long time to live would leave the sandbox behind if this program is killed.
func keepAlive(ctx context.Context, sandbox *ramet.Sandbox) {
	ttl := sandbox.ExpiresAt.Sub(sandbox.CreatedAt)
	for ctx.Err() == nil {
		time.Sleep(ttl / 5)
		_, _ = sandbox.SetTTL(ctx, ttl) // If the sandbox is gone, the command's outcome says so.
	}
}

func execCommand(a *app) *cobra.Command {
	var options execOptions
	var detach bool
	command := &cobra.Command{
		Use:                   "exec [flags] SANDBOX -- COMMAND...",
		Short:                 "Run a command in a sandbox",
		Args:                  arguments(2, unlimited),
		ValidArgsFunction:     a.completeSandbox,
		DisableFlagsInUseLine: true,
	}
	command.Long = command.Short + "." + commandHelp
	options.addInputFlags(command.Flags())
	command.Flags().BoolVarP(&detach, "detach", "d", false, "start the command in the background, and print its id")
	return passingExitCode(command, func(ctx context.Context, args []string) error {
		sandbox := a.client.Sandbox(args[0])
		if detach {
			return a.startDetached(ctx, sandbox, &options, args[1:])
		}
		return a.execute(ctx, sandbox, &options, args[1:])
	})
}

func (a *app) startDetached(ctx context.Context, sandbox *ramet.Sandbox, options *execOptions, words []string) error {
	command, err := options.build(words)
	if err != nil {
		return err
	}
	process, err := sandbox.Start(ctx, command)
	if err != nil {
		return err
	}
	return a.print(process, []any{process.ID})
}

func shellCommand(a *app) *cobra.Command {
	options := execOptions{tty: true}
	command := &cobra.Command{
		Use:               "shell [SANDBOX]",
		Short:             "Open a shell in a sandbox, or in a new one",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeSandbox,
	}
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

// execute runs a command with this program's streams and signals, and returns its outcome as an exitError.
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
		streams = ramet.Streams{Stdout: &stdout, Stderr: &stderr}
	}
	if options.passesStdin() {
		streams.Stdin = os.Stdin
	}
	var process *ramet.Process
	streams.Started = func(p *ramet.Process) {
		process = p
		a.forwardSignals(ctx, p)
	}
	restoreTerminal := func() {}
	if options.tty {
		restoreTerminal = makeTerminalRaw()
	}
	ignoreBrokenPipe()
	exit, err := sandbox.Stream(ctx, command, streams)
	restoreTerminal()

	// The output's reader has gone, as in `ramet run -- yes | head`.
	if errors.Is(err, syscall.EPIPE) {
		_ = process.Signal(ctx, "SIGPIPE")
		return exitError{code: 128 + int(syscall.SIGPIPE)}
	}
	hasGap := ramet.Is(err, ramet.OutputDropped) && exit.Outcome != ""
	if err != nil && !hasGap {
		return err
	}
	if hasGap {
		fmt.Fprintln(os.Stderr, "ramet:", err)
	}
	if a.json {
		if err := a.print(ramet.Result{Exit: exit, Stdout: stdout.String(), Stderr: stderr.String()}); err != nil {
			return err
		}
		exit.Detail = "" // The JSON has it already.
	}
	if hasGap {
		return exitAfterGap(exit)
	}
	return exitOf(exit)
}

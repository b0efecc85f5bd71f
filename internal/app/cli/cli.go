// Package cli is the ramet command. The files for Linux have the commands that run on a server's host.
// All other commands are clients, which reach the server through the Go SDK.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"

	"ramet/internal/app/version"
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

// app holds what every command shares.
type app struct {
	url    string
	json   bool
	client *ramet.Client
	// A command that passes signals on to a process sends its channel here.
	// Without such a command, the first signal cancels the context.
	interrupts chan chan<- os.Signal
}

func newApp() *app {
	return &app{interrupts: make(chan chan<- os.Signal)}
}

// Main runs the command line, and returns the exit code.
func Main(args []string) int {
	a := newApp()
	root := a.rootCommand()
	root.SetArgs(args)
	ctx, stop := a.watchSignals()
	defer stop()
	return a.report(root.ExecuteContext(ctx))
}

// After a change to a command or a flag, this line rewrites docs/reference/cli.md.
//go:generate go test -run TestReferenceIsUpToDate . -update

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use: "ramet", Version: version.String(),
		Short: "Isolated Linux machines for AI agents, in milliseconds",
		Long: "Isolated Linux machines for AI agents, in milliseconds.\n\n" +
			"The client finds its server in RAMET_URL, and its key in RAMET_API_KEY.",
		SilenceUsage: true, SilenceErrors: true,
		PersistentPreRun: func(*cobra.Command, []string) { a.client = ramet.NewClient(ramet.Config{URL: a.url}) },
	}
	root.PersistentFlags().StringVar(&a.url, "url", "", "the server (default $RAMET_URL, or "+ramet.DefaultURL+")")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")

	addGroup(root, "Sandboxes:",
		a.createCommand(), a.forkCommand(), a.pauseCommand(), a.resumeCommand(), a.snapshotCommand(), a.listCommand(), a.infoCommand(),
		a.ttlCommand(), a.idleCommand(), a.labelCommand(), a.resizeCommand(), a.removeCommand(), a.groupCommand())
	addGroup(root, "Commands:",
		a.runCommand(), a.execCommand(), a.shellCommand(), a.sshCommand(), a.sshConfigCommand(), a.sshProxyCommand(),
		a.psCommand(), a.logsCommand(), a.killCommand())
	addGroup(root, "Code:", a.codeCommand(), a.contextCommand(), a.mcpCommand())
	addGroup(root, "Branches:", a.diffCommand(), a.mergeCommand(), a.promoteCommand(), a.historyCommand(), a.rewindCommand(), a.gradeCommand())
	addGroup(root, "Files:", a.copyCommand(), a.filesCommand(), a.volumeCommand(), a.mountCommand(), a.unmountCommand(), a.artifactCommand())
	addGroup(root, "Images:", a.imageCommand(), a.templateCommand())
	addGroup(root, "Network:", a.networkCommand(), a.trafficCommand(), a.secretCommand(), a.urlCommand(), a.forwardCommand())
	addGroup(root, "Watching:", a.dashboardCommand(), a.topCommand(), a.eventsCommand(), a.webhookCommand(), a.usageCommand(), a.auditCommand())
	administration := []*cobra.Command{
		a.envCommand(), a.keysCommand(), a.quotaCommand(), a.ceilingCommand(), a.nodeCommand(), a.archiveCommand(), a.backupCommand(),
	}
	addGroup(root, "Server:", append(a.hostCommands(), administration...)...)
	return root
}

// addGroup adds commands that the help lists under one title.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

func (a *app) watchSignals() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		var taker chan<- os.Signal
		for {
			select {
			case taker = <-a.interrupts:
			case received := <-signals:
				select {
				case taker <- received:
				default:
					// The next Ctrl-C ends the program at once. The others do not, since a shutdown sends several.
					signal.Reset(os.Interrupt)
					cancel()
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}

func (a *app) report(err error) int {
	exit, isExit := errors.AsType[exitError](err)
	if err == nil || (isExit && exit.cause == nil) {
		return exit.code
	}
	refusal, isRefusal := errors.AsType[*ramet.Error](err)
	if a.json {
		if !isRefusal {
			refusal = &ramet.Error{Code: "client", Message: err.Error()}
		}
		_ = json.NewEncoder(os.Stderr).Encode(refusal)
		return max(exit.code, 1)
	}
	fmt.Fprintln(os.Stderr, "ramet:", printable(err.Error(), "\n\t"))
	if _, unreachable := errors.AsType[*ramet.ConnectionError](err); unreachable {
		fmt.Fprintln(os.Stderr, "Start a server with `sudo ramet serve`, or set RAMET_URL to one.")
	} else if ramet.Is(err, ramet.Unauthenticated) {
		fmt.Fprintln(os.Stderr, "Set RAMET_API_KEY. A server keeps its first key in the file api-key of its data directory.")
	} else if ramet.Is(err, ramet.StateLost) {
		fmt.Fprintln(os.Stderr, "Run `ramet resume` with its id or name.")
	}
	return max(exit.code, 1)
}

// printable escapes what a sandbox could use to take over the terminal, but for the characters in keep.
func printable(text, keep string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || strings.ContainsRune(keep, r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// print shows a value as JSON if that was asked for, and otherwise as rows.
func (a *app) print(value any, rows ...[]any) error {
	if a.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	return printTable(os.Stdout, rows)
}

func printTable(w io.Writer, rows [][]any) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(fmt.Sprint(cell), "")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // Flush reports it.
	}
	return table.Flush()
}

// action adapts a function to cobra's.
func action(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error { return run(command.Context(), args) }
}

// subcommands returns a function that adds one with a fixed number of arguments.
func subcommands(parent *cobra.Command) func(use, short string, count int, run func(context.Context, []string) error) *cobra.Command {
	return func(use, short string, count int, run func(context.Context, []string) error) *cobra.Command {
		sub := &cobra.Command{Use: use, Short: short, Args: arguments(count, count), RunE: action(run)}
		parent.AddCommand(sub)
		return sub
	}
}

// arguments checks their number, and shows the usage line if it is wrong. A negative most is no limit.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || (most >= 0 && len(args) > most) {
			return fmt.Errorf("usage: %s", command.UseLine())
		}
		return nil
	}
}

// completeSandbox offers the running sandboxes as the first argument.
func (a *app) completeSandbox(command *cobra.Command, args []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 || command.Name() == "rm" && command.Parent() == command.Root() {
		running, _ := ramet.NewClient(ramet.Config{URL: a.url}).List(command.Context(), ramet.Running)
		for _, sandbox := range running {
			ids = append(ids, sandbox.ID)
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// Package cli owns the ramet command: its commands, flags, output and exit codes.
//
// The files for Linux have the commands that run on a server's host. All other commands are clients, which reach the server
// through the Go SDK. Each subject has a file, and rootCommand lists the commands. All commands share commands.go for their
// arguments, output.go for what they print, exit.go for errors, and signals.go for interrupts.
package cli

import (
	"os"

	"github.com/spf13/cobra"

	"ramet/internal/app/version"
	ramet "ramet/sdk/go"
)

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
	root := rootCommand(a)
	root.SetArgs(args)
	ctx, stop := a.watchSignals()
	defer stop()
	return a.report(root.ExecuteContext(ctx))
}

// After a change to a command or a flag, this line rewrites docs/reference/cli.md.
//go:generate go test -run TestReferenceIsUpToDate . -update

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:     "ramet",
		Version: version.String(),
		Short:   "Isolated Linux machines for AI agents, in milliseconds",
		Long: "Isolated Linux machines for AI agents, in milliseconds.\n\n" +
			"The client finds its server in RAMET_URL, and its key in RAMET_API_KEY.",
		SilenceUsage:     true,
		SilenceErrors:    true,
		PersistentPreRun: func(*cobra.Command, []string) { a.client = ramet.NewClient(ramet.Config{URL: a.url}) },
	}
	root.PersistentFlags().StringVar(&a.url, "url", "", "the server (default $RAMET_URL, or "+ramet.DefaultURL+")")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")

	addGroup(root, "Sandboxes:",
		createCommand(a), forkCommand(a), pauseCommand(a), resumeCommand(a), snapshotCommand(a), listCommand(a), infoCommand(a),
		ttlCommand(a), idleCommand(a), labelCommand(a), resizeCommand(a), removeCommand(a), groupCommand(a))
	addGroup(root, "Commands:",
		runCommand(a), execCommand(a), shellCommand(a), sshCommand(a), sshConfigCommand(a), sshProxyCommand(a),
		psCommand(a), logsCommand(a), killCommand(a))
	addGroup(root, "Code:", codeCommand(a), contextCommand(a), mcpCommand(a))
	addGroup(root, "Branches:", diffCommand(a), mergeCommand(a), promoteCommand(a), historyCommand(a), rewindCommand(a), gradeCommand(a))
	addGroup(root, "Files:", copyCommand(a), filesCommand(a), volumeCommand(a), mountCommand(a), unmountCommand(a), artifactCommand(a))
	addGroup(root, "Images:", imageCommand(a), templateCommand(a))
	addGroup(root, "Network:", networkCommand(a), trafficCommand(a), secretCommand(a), urlCommand(a), forwardCommand(a))
	addGroup(root, "Watching:", dashboardCommand(a), topCommand(a), eventsCommand(a), webhookCommand(a), usageCommand(a), auditCommand(a))
	administration := []*cobra.Command{
		envCommand(a), keysCommand(a), quotaCommand(a), ceilingCommand(a), nodeCommand(a), dfCommand(a), pruneCommand(a), archiveCommand(a), backupCommand(a),
	}
	addGroup(root, "Server:", append(hostCommands(a), administration...)...)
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

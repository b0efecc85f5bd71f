package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"ramet/internal/api/mcp"
)

func mcpCommand(a *app) *cobra.Command {
	var options mcp.Options
	var env envOptions
	command := &cobra.Command{
		Use:     "mcp",
		Short:   "Give a model sandboxes, as an MCP server on standard input and output",
		Args:    arguments(0, 0),
		Example: "  claude mcp add ramet -e RAMET_API_KEY=$RAMET_API_KEY -- ramet mcp --template code-interpreter",
		RunE: action(func(ctx context.Context, _ []string) error {
			variables, err := env.read()
			if err != nil {
				return err
			}
			options.Create.Env = variables
			return a.serveMCP(ctx, options)
		}),
	}
	command.Long = command.Short + ".\n\nThe flags describe the default sandbox, which is made on first use. That sandbox and all forks are deleted at the end."
	command.Flags().StringVar(&options.Sandbox, "sandbox", "", "use this sandbox as the default one, and do not delete it at the end")
	command.Flags().DurationVar(&options.TTL, "ttl", mcp.DefaultTTL, "how long the sandboxes last if this program is killed, or cannot reach the server")

	createFlags := pflag.NewFlagSet("", pflag.ContinueOnError)
	sandboxFlags(createFlags, &options.Create)
	idleFlags(createFlags, &options.Create.Idle)
	env.addFlags(createFlags)
	createFlags.VisitAll(func(flag *pflag.Flag) {
		// The MCP server has a group of its own, which decides when the sandboxes end.
		if flag.Name == "group" || flag.Name == "ttl" {
			return
		}
		command.Flags().AddFlag(flag)
		command.MarkFlagsMutuallyExclusive("sandbox", flag.Name)
	})
	return command
}

func (a *app) serveMCP(ctx context.Context, options mcp.Options) error {
	if image := options.Create.Image; image != "" {
		options.Create.Image = withAbsolutePath(image)
		options.Create.RegistryLogins = loginsFor(image)
	}
	if term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Fprintln(os.Stderr, "ramet: waiting for an MCP client, which is what should start this command; see ramet mcp --help")
	}
	ignoreBrokenPipe()
	return mcp.ServeStdio(ctx, a.client, options)
}

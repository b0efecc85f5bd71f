package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"ramet/internal/api/mcp"
)

func (a *app) mcpCommand() *cobra.Command {
	var options mcp.Options
	var env envOptions
	command := &cobra.Command{Use: "mcp", Short: "Give a model sandboxes, as an MCP server on standard input and output", Args: arguments(0, 0)}
	command.Long = command.Short + ".\n\nThe flags describe the default sandbox, which is made on first use. It and all forks are deleted at the end."
	command.Example = "  claude mcp add ramet -e RAMET_API_KEY=$RAMET_API_KEY -- ramet mcp --template code-interpreter"
	command.Flags().StringVar(&options.Sandbox, "sandbox", "", "use this sandbox as the default one, and leave it at the end")
	command.Flags().DurationVar(&options.TTL, "ttl", mcp.DefaultTTL, "how long its sandboxes last if this program is killed, or cannot reach the server")
	creating := pflag.NewFlagSet("", pflag.ContinueOnError)
	sandboxFlags(creating, &options.Create)
	idleFlags(creating, &options.Create.Idle)
	env.addFlags(creating)
	creating.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "group" && flag.Name != "ttl" { // Its own group decides when they end.
			command.Flags().AddFlag(flag)
			command.MarkFlagsMutuallyExclusive("sandbox", flag.Name)
		}
	})
	command.RunE = action(func(ctx context.Context, _ []string) (err error) {
		if options.Create.Env, err = env.read(); err != nil {
			return err
		}
		if image := options.Create.Image; image != "" {
			options.Create.Image, options.Create.RegistryLogins = withAbsolutePath(image), loginsFor(image)
		}
		if term.IsTerminal(int(os.Stdin.Fd())) {
			fmt.Fprintln(os.Stderr, "ramet: waiting for an MCP client, which is what should start this command; see ramet mcp --help")
		}
		signal.Ignore(syscall.SIGPIPE) // A client that dies must not keep it from deleting the sandboxes.
		return mcp.ServeStdio(ctx, a.client, options)
	})
	return command
}

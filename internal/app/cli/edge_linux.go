package cli

import (
	"context"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"ramet/internal/app/server"
)

func edgeCommand(a *app) *cobra.Command {
	var options server.EdgeOptions
	command := &cobra.Command{
		Use:   "edge REGIONS.toml",
		Short: "Send each caller to the nearest healthy region",
		Args:  arguments(1, 1),
		Long:  "Send each create to the nearest healthy region, and later calls to the sandbox's own region. The edge needs no root and no key, and stores nothing.",
		RunE: action(func(ctx context.Context, args []string) error {
			options.Regions = args[0]
			options.Log = slog.Default()
			if a.json {
				options.Log = slog.New(slog.NewJSONHandler(os.Stderr, nil))
			}
			return server.RunEdge(ctx, options)
		}),
	}
	command.Flags().StringVar(&options.Listen, "listen", "127.0.0.1:7070", "the address to serve on")
	command.Flags().StringVar(&options.TLS.CertFile, "tls-cert", "", "a `file` with the certificate for the domain and its wildcard; it is read again when it changes")
	command.Flags().StringVar(&options.TLS.KeyFile, "tls-key", "", "a `file` with the key for --tls-cert")
	return command
}

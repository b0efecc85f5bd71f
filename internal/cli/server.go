package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ramet/internal/api/native"
	"ramet/internal/backend/gvisor"
	"ramet/internal/host"
	"ramet/internal/sandbox"
	"ramet/internal/server"
)

func (a *app) serveCommand() *cobra.Command {
	var options server.Options
	limits := &options.Limits
	command := &cobra.Command{
		Use: "serve", Short: "Run the server", Args: arguments(0, 0),
		Long: "Run the server, as root. Its sandboxes run on when it stops, and the next start takes them over.\n\n" +
			"RAMET_API_KEY is the admin key. Without it, the first start makes one in the data directory.",
		RunE: action(func(ctx context.Context, _ []string) error {
			for flag, value := range map[string]float64{
				"project-storage-mib": float64(limits.ProjectStorageMiB),
				"pool":                float64(options.PoolSize), "memory-mib": float64(limits.MemoryMiB), "max-sandboxes": float64(limits.MaxSandboxes),
				"cpu-overcommit": limits.CPUOvercommit, "memory-overcommit": limits.MemoryOvercommit, "queue-timeout": limits.QueueTimeout.Seconds(),
			} {
				if !(value >= 0 && value <= 1<<24) {
					return fmt.Errorf("--%s must be from 0 to %d", flag, 1<<24)
				}
			}
			if limits.MaxDiskMiB < sandbox.MinDiskMiB || limits.MaxDiskMiB > sandbox.MaxDiskMiB {
				return fmt.Errorf("--max-disk-mib must be from %d to %d", sandbox.MinDiskMiB, sandbox.MaxDiskMiB)
			}
			if options.SilenceLimit < time.Second {
				return errors.New("--silence-limit must be at least 1s")
			}
			options.AdminKey = strings.TrimSpace(os.Getenv("RAMET_API_KEY"))
			if options.Log = slog.Default(); a.json {
				options.Log = slog.New(slog.NewJSONHandler(os.Stderr, nil))
			}
			return server.Run(ctx, options)
		}),
	}
	flags := command.Flags()
	flags.StringVar(&options.DataDir, "data", server.DefaultDataDir, "the data directory")
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:7070", "the address to serve on")
	flags.IntVar(&options.PoolSize, "pool", 32, "how many sandboxes to keep ready")
	flags.IntVar(&limits.MemoryMiB, "memory-mib", 0, "memory that all sandboxes together may really use (default 85% of the host's)")
	flags.Float64Var(&limits.MemoryOvercommit, "memory-overcommit", 0, "promise at most this many times --memory-mib (default no cap)")
	flags.Float64Var(&limits.CPUOvercommit, "cpu-overcommit", 0, "promise at most this many times the host's CPUs (default no cap)")
	flags.IntVar(&limits.MaxSandboxes, "max-sandboxes", 0, "the most that run at once (default a tenth of the open-file limit, up to 10000)")
	flags.IntVar(&limits.MaxDiskMiB, "max-disk-mib", sandbox.MaxDiskMiB, "the largest disk that one sandbox may have")
	flags.IntVar(&limits.ProjectStorageMiB, "project-storage-mib", 0, "disk for each project's snapshots and paused sandboxes (default no cap)")
	flags.DurationVar(&limits.QueueTimeout, "queue-timeout", 30*time.Second, "how long a create waits for room")
	flags.DurationVar(&options.SilenceLimit, "silence-limit", time.Minute, "end a sandbox whose agent answers nothing for this long")
	flags.StringVar(&options.CgroupParent, "cgroup-parent", "/", "the existing cgroup under which to make the server's")
	return command
}

func (a *app) doctorCommand() *cobra.Command {
	var dataDir string
	command := &cobra.Command{
		Use: "doctor", Short: "Say what this host lacks to run a server, and how to get it", Args: arguments(0, 0),
		RunE: action(func(context.Context, []string) error {
			runtime := host.Check{Name: "runtime", OK: true}
			var err error
			if runtime.Found, err = gvisor.RuntimeID(); err != nil {
				runtime = host.Check{Name: "runtime", Found: "not in this binary", Remedy: "build it with make"}
			}
			checks := append(host.Checks(dataDir), runtime)
			var rows [][]any
			var result error
			for _, check := range checks {
				if check.OK {
					rows = append(rows, []any{"ok", check.Name, check.Found})
				} else {
					rows = append(rows, []any{"MISSING", check.Name, check.Found}, []any{"", "", "-> " + check.Remedy})
					result = exitError{code: 1}
				}
			}
			return errors.Join(a.print(checks, rows...), result)
		}),
	}
	command.Flags().StringVar(&dataDir, "data", server.DefaultDataDir, "the data directory")
	return command
}

func openAPICommand() *cobra.Command {
	return &cobra.Command{
		Use: "openapi", Short: "Print the API's OpenAPI document", Args: arguments(0, 0),
		RunE: action(func(context.Context, []string) error {
			document, err := native.Document()
			if err == nil {
				_, err = fmt.Printf("%s\n", document)
			}
			return err
		}),
	}
}

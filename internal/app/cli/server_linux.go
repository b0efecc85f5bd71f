package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"ramet/internal/sys/cgroup"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ramet/internal/app/server"
	"ramet/internal/backend/protocol"
	"ramet/internal/sandbox"
	"ramet/internal/sys/config"
	"ramet/internal/sys/rootless"
	ramet "ramet/sdk/go"
)

func (a *app) serveCommand() *cobra.Command {
	return a.withServerFlags(&cobra.Command{
		Use: "serve", Short: "Run the server",
		Long: "Run the server. Its sandboxes run on when it stops, and the next start takes them over.\n\n" +
			"RAMET_API_KEY is the admin key. Without it, the first start makes one in the data directory.\n" +
			"RAMET_SECRETS_KEY encrypts the secrets, and RAMET_ARCHIVE_KEY the archive. Both are made in the same way.\n" +
			"RAMET_METRICS_KEY opens /metrics, and nothing else.\n\n" +
			"With --database and --bucket it is a node of a fleet. All nodes need the same RAMET_API_KEY and RAMET_SECRETS_KEY.\n\n" +
			"A flag such as --memory-mib can also be given as RAMET_MEMORY_MIB, or as memory-mib in the --config file.\n\n" + ruleHelp,
	}, server.Run)
}

// withServerFlags has a command run something with the server's settings.
func (a *app) withServerFlags(command *cobra.Command, run func(context.Context, server.Options) error) *cobra.Command {
	var options server.Options
	var configFile, logLevel string
	var localKey bool
	limits, flags := &options.Limits, pflag.NewFlagSet("", pflag.ContinueOnError)
	command.Args = arguments(0, 0)
	command.RunE = action(func(ctx context.Context, _ []string) error {
		if err := config.Apply(flags, os.Getenv, cmp.Or(configFile, os.Getenv("RAMET_CONFIG"))); err != nil {
			return err
		}
		for flag, value := range map[string]float64{
			"project-storage-mib": float64(limits.ProjectStorageMiB), "pool-memory-mib": float64(options.PoolMemoryMiB),
			"buffer-mib": float64(options.BufferMiB), "image-mib": float64(options.Images.BudgetMiB), "max-image-mib": float64(options.Images.MaxImageMiB),
			"pool": float64(options.PoolSize), "memory-mib": float64(limits.MemoryMiB), "max-sandboxes": float64(limits.MaxSandboxes),
			"cpu-overcommit": limits.CPUOvercommit, "memory-overcommit": limits.MemoryOvercommit, "queue-timeout": limits.QueueTimeout.Seconds(),
		} {
			if !(value >= 0 && value <= 1<<24) {
				return fmt.Errorf("--%s must be from 0 to %d", flag, 1<<24)
			}
		}
		if limits.SaveInterval < time.Second || limits.SaveInterval > 24*time.Hour {
			return errors.New("--save-interval must be from 1s to 24h")
		}
		if limits.MaxDiskMiB < sandbox.MinDiskMiB || limits.MaxDiskMiB > sandbox.MaxDiskMiB {
			return fmt.Errorf("--max-disk-mib must be from %d to %d", sandbox.MinDiskMiB, sandbox.MaxDiskMiB)
		}
		if sandbox.CheckIsolation("", limits.Isolation) != nil {
			return errors.New("--isolation must be gvisor or microvm")
		} else if options.MicroVMAccel != protocol.KVM && options.MicroVMAccel != protocol.TCG {
			return errors.New("--microvm-accel must be kvm or tcg")
		}
		if options.SilenceLimit < time.Second {
			return errors.New("--silence-limit must be at least 1s")
		}
		options.AdminKey = strings.TrimSpace(os.Getenv("RAMET_API_KEY"))
		if localKey && options.AdminKey == "" {
			options.Starter = starter()
		}
		options.SecretsKey = strings.TrimSpace(os.Getenv("RAMET_SECRETS_KEY"))
		if err := cmp.Or(completeOperations(&options), checkFleet(&options, command.Name() == "import")); err != nil {
			return err
		}
		var level slog.Level
		if level.UnmarshalText([]byte(logLevel)) != nil {
			return errors.New("--log-level must be debug, info, warn or error")
		}
		slog.SetLogLoggerLevel(level)
		if options.Log = slog.Default(); a.json {
			options.Log = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
		}
		seekDelegation(ctx, options)
		return run(ctx, options)
	})
	flags.BoolVar(&a.json, "json", false, "log as JSON")
	flags.StringVar(&logLevel, "log-level", "info", "debug, which logs each request, info, warn or error")
	flags.StringVar(&options.DataDir, "data", server.DefaultDataDir(), "the data directory")
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:7070", "the address to serve on")
	flags.BoolVar(&localKey, "local-key", true, "without RAMET_API_KEY, leave the URL and a key for the user who starts it, in ~/"+ramet.LocalServerFile)
	flags.StringVar(&limits.Isolation, "isolation", sandbox.GVisor, "gvisor or microvm, for a sandbox whose request, template and project name none")
	flags.StringVar(&options.MicroVMAccel, "microvm-accel", protocol.KVM, "kvm, or tcg to emulate microVMs, which is slow and no security boundary")
	flags.StringVar(&options.GPUs.Use, "gpus", "none", "the GPUs that sandboxes may have: none, all, or numbers such as 0,1; a flaw in their driver is then an escape")
	flags.StringVar(&options.GPUs.Root, "nvidia-root", "/", "the `directory` with the NVIDIA driver's dev, proc and usr")
	flags.IntVar(&options.PoolSize, "pool", 32, "how many sandboxes to keep ready")
	flags.IntVar(&limits.MemoryMiB, "memory-mib", 0, "memory that all sandboxes together may really use (default 85% of the host's)")
	flags.Float64Var(&limits.MemoryOvercommit, "memory-overcommit", 0, "promise at most this many times --memory-mib (default no cap)")
	flags.Float64Var(&limits.CPUOvercommit, "cpu-overcommit", 0, "promise at most this many times the host's CPUs (default no cap)")
	flags.IntVar(&limits.MaxSandboxes, "max-sandboxes", 0, "the most that run at once (default a tenth of the open-file limit, up to 10000)")
	flags.IntVar(&limits.MaxDiskMiB, "max-disk-mib", sandbox.MaxDiskMiB, "the largest disk that one sandbox may have")
	flags.IntVar(&limits.ProjectStorageMiB, "project-storage-mib", 0, "disk for each project's snapshots and paused sandboxes (default no cap)")
	flags.DurationVar(&limits.SaveInterval, "save-interval", sandbox.DefaultSaveInterval, "the most that a crash of the host takes from a persistent sandbox")
	flags.DurationVar(&limits.QueueTimeout, "queue-timeout", 30*time.Second, "how long a create waits for room")
	flags.DurationVar(&options.SilenceLimit, "silence-limit", time.Minute, "end a sandbox whose agent answers nothing for this long")
	cgroupFlags(flags, &options)
	flags.StringSliceVar(&options.RevokedRuntimes, "revoke-runtime", nil, "`ids` of older runtimes whose pauses and snapshots may start with their files only")
	flags.IntVar(&options.BufferMiB, "buffer-mib", 0, "the server's own memory for requests and unread answers (default 1/64 of the host's, and at least 256)")
	flags.IntVar(&options.PoolMemoryMiB, "pool-memory-mib", 0, "memory for all pools together (default a quarter of --memory-mib)")
	flags.IntVar(&options.Images.BudgetMiB, "image-mib", 0, "disk for all images, beyond which cold ones are evicted (default a quarter of the disk)")
	flags.IntVar(&options.Images.MaxImageMiB, "max-image-mib", 0, "the most that one image may unpack to (default 65536)")
	flags.StringArrayVar(&options.Images.Mirrors, "registry-mirror", nil, "a mirror of Docker Hub, or `REGISTRY=MIRROR`")
	serverNetworkFlags(flags, &options)
	operationsFlags(flags, &options)
	fleetFlags(flags, &options)
	command.Flags().AddFlagSet(flags)
	command.Flags().StringVar(&configFile, "config", "", "a TOML `file` of settings (default $RAMET_CONFIG)")
	return command
}

// starter returns the user who has run this, through sudo or without root, or nil.
func starter() *server.Starter {
	if home, err := os.UserHomeDir(); err == nil && rootless.Is() {
		return &server.Starter{Name: cmp.Or(os.Getenv("USER"), strconv.Itoa(os.Geteuid())), Home: home, UID: os.Geteuid(), GID: os.Getegid()}
	}
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	home := os.Getenv("SUDO_HOME") // Only a newer sudo sets it.
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		home = cmp.Or(home, account.HomeDir)
	}
	if uidErr != nil || gidErr != nil || home == "" {
		return nil
	}
	return &server.Starter{Name: os.Getenv("SUDO_USER"), Home: home, UID: uid, GID: gid}
}

func cgroupFlags(flags *pflag.FlagSet, options *server.Options) {
	flags.StringVar(&options.CgroupParent, "cgroup-parent", "/", "the existing cgroup under which to make the server's; without root, / is the highest that is delegated")
	flags.BoolVar(&options.NoLimits, "no-limits", false, "use no cgroups, so that nothing outside a sandbox bounds its CPU, memory and tasks")
}

// seekDelegation may start this program again.
func seekDelegation(ctx context.Context, options server.Options) {
	if rootless.Is() && !options.NoLimits && options.CgroupParent == "/" {
		cgroup.EnterScope(ctx)
	}
}

func serverNetworkFlags(flags *pflag.FlagSet, options *server.Options) {
	network, acme := &options.Network, &options.TLS.ACME
	flags.StringSliceVar(&network.Ceiling.Open, "egress-open", nil, "`rules` for what sandboxes may reach of the private ranges and the host")
	flags.StringSliceVar(&network.Ceiling.Allow, "egress-allow", nil, "let sandboxes reach only these `rules`")
	flags.StringSliceVar(&network.Ceiling.Deny, "egress-deny", nil, "never let sandboxes reach these `rules`")
	flags.IntVar(&network.Limits.KiBPerSecond, "max-kib-per-second", 0, "the most bandwidth of one sandbox, in each direction (default no cap)")
	flags.IntVar(&network.MemoryMiB, "gateway-memory-mib", 0, "memory for the gateway, whose half the projects' connections share (default 1024, and a sixteenth of the sandboxes' memory)")
	flags.IntVar(&network.Limits.Connections, "max-connections", 0, "the most connections of one sandbox (default 512, or what its project's ceiling says)")
	flags.StringSliceVar(&network.Resolvers, "dns", nil, "`addresses` of the resolvers for sandboxes (default the host's)")
	flags.StringVar(&network.Proxy, "egress-proxy", "", "`URL` of an http, https or socks5 proxy for public addresses")
	flags.BoolVar(&network.ProxyResolves, "egress-proxy-resolves", false, "give the proxy names to look up; it must then keep private addresses closed itself")
	flags.StringArrayVar(&network.CAFiles, "egress-ca", nil, "a `file` of certificates for sandboxes and the gateway to trust")
	flags.StringVar(&options.Domain, "domain", "localhost", "the domain of port URLs, or behind a proxy its URL, such as https://example.com")
	flags.BoolVar(&options.E2BPublicPorts, "e2b-public-ports", false, "open the ports of E2B's sandboxes to anyone by default, though other machines can reach this server")
	flags.StringVar(&options.TLS.CertFile, "tls-cert", "", "a `file` with the certificate for the domain and its wildcard; it is read again when it changes")
	flags.StringVar(&options.TLS.KeyFile, "tls-key", "", "a `file` with that certificate's key")
	flags.StringVar(&acme.DNSHook, "acme-dns-hook", "", "get certificates by ACME, accepting its terms, with this `program` to set TXT records")
	flags.StringVar(&acme.Directory, "acme-directory", server.DefaultACMEDirectory, "the ACME server's `URL`")
	flags.StringVar(&acme.Email, "acme-email", "", "an address for the ACME account")
}

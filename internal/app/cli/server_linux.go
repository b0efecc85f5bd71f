package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/user"
	"strconv"
	"strings"

	"ramet/internal/sys/cgroup"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ramet/internal/app/server"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/config"
	"ramet/internal/sys/rootless"
	ramet "ramet/sdk/go"
)

func serveCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the server",
		Long: "Run the server. Its sandboxes keep running when it stops, and the next start takes them over.\n\n" +
			"RAMET_API_KEY is the admin key. Without that variable, the first start makes a key in the data directory.\n" +
			"RAMET_SECRETS_KEY encrypts the secrets and the image store, and RAMET_ARCHIVE_KEY encrypts the archive. Both are made in the same way.\n" +
			"RAMET_METRICS_KEY opens /metrics, and nothing else.\n\n" +
			"With --database and --bucket the server is a node of a fleet. All nodes need the same RAMET_API_KEY and RAMET_SECRETS_KEY.\n\n" +
			"A flag such as --memory-mib can also be given as RAMET_MEMORY_MIB, or as memory-mib in the --config file.\n\n" + ruleHelp,
	}
	return a.withServerFlags(command, checkNodeForServing, server.Run)
}

// withServerFlags completes a command that calls run with the server's settings. checkNode checks those of a fleet's node.
func (a *app) withServerFlags(command *cobra.Command, checkNode func(server.Options) error, run func(context.Context, server.Options) error) *cobra.Command {
	var options server.Options
	var configFile, logLevel string
	var localKey bool

	// These flags can also be given in the environment, and in the file of settings.
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.BoolVar(&a.json, "json", false, "log as JSON")
	flags.StringVar(&logLevel, "log-level", "info", "debug, info, warn or error; debug logs each request")
	flags.BoolVar(&localKey, "local-key", true, "without RAMET_API_KEY, leave the URL and a key for the user who starts the server, in ~/"+ramet.LocalServerFile)
	hostFlags(flags, &options)
	limitFlags(flags, &options)
	cgroupFlags(flags, &options)
	serverNetworkFlags(flags, &options)
	operationsFlags(flags, &options)
	fleetFlags(flags, &options)
	command.Flags().AddFlagSet(flags)
	command.Flags().StringVar(&configFile, "config", "", "a TOML `file` of settings (default $RAMET_CONFIG)")

	command.Args = arguments(0, 0)
	command.RunE = action(func(ctx context.Context, _ []string) error {
		if err := config.Apply(flags, os.Getenv, cmp.Or(configFile, os.Getenv("RAMET_CONFIG"))); err != nil {
			return err
		}
		readKeys(&options)
		for _, check := range []func(server.Options) error{checkLimits, checkOperations, checkRegion, checkFleet, checkNode} {
			if err := check(options); err != nil {
				return err
			}
		}
		log, err := a.serverLog(logLevel)
		if err != nil {
			return err
		}
		options.Log = log
		if localKey && options.AdminKey == "" {
			options.Starter = starter()
		}
		seekDelegation(ctx, options)
		return run(ctx, options)
	})
	return command
}

// readKeys takes the keys from the environment. They are never flags, which other users could read.
func readKeys(options *server.Options) {
	variable := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	options.AdminKey = variable("RAMET_API_KEY")
	options.SecretsKey = variable("RAMET_SECRETS_KEY")
	options.MetricsKey = variable("RAMET_METRICS_KEY")
	options.ArchiveKeys = strings.Fields(strings.ReplaceAll(variable("RAMET_ARCHIVE_KEY"), ",", " "))

	for _, s3 := range []*chunkstore.S3Options{&options.Archive.S3, &options.ImageStore.S3, &options.Bucket.S3} {
		s3.AccessKey = variable("AWS_ACCESS_KEY_ID")
		s3.SecretKey = variable("AWS_SECRET_ACCESS_KEY")
		s3.SessionToken = variable("AWS_SESSION_TOKEN")
	}
}

func (a *app) serverLog(levelName string) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(levelName)); err != nil {
		return nil, errors.New("--log-level must be debug, info, warn or error")
	}
	slog.SetLogLoggerLevel(level)
	if a.json {
		return slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})), nil
	}
	return slog.Default(), nil
}

// starter returns the user who has run this program, through sudo or without root. It returns nil if there is no such user.
func starter() *server.Starter {
	home, err := os.UserHomeDir()
	if err != nil || !rootless.Is() {
		return sudoUser()
	}
	name := cmp.Or(os.Getenv("USER"), strconv.Itoa(os.Geteuid()))
	return &server.Starter{Name: name, Home: home, UID: os.Geteuid(), GID: os.Getegid()}
}

func sudoUser() *server.Starter {
	uid, err := strconv.Atoi(os.Getenv("SUDO_UID"))
	if err != nil {
		return nil
	}
	gid, err := strconv.Atoi(os.Getenv("SUDO_GID"))
	if err != nil {
		return nil
	}
	home := os.Getenv("SUDO_HOME") // Only a newer sudo sets this variable.
	if home == "" {
		account, err := user.LookupId(strconv.Itoa(uid))
		if err != nil || account.HomeDir == "" {
			return nil
		}
		home = account.HomeDir
	}
	return &server.Starter{Name: os.Getenv("SUDO_USER"), Home: home, UID: uid, GID: gid}
}

// seekDelegation gets a cgroup of its own for a server without root. That may start this program again.
func seekDelegation(ctx context.Context, options server.Options) {
	if rootless.Is() && !options.NoLimits && options.CgroupParent == "/" {
		cgroup.EnterScope(ctx)
	}
}

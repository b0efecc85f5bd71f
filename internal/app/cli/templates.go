package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"github.com/spf13/cobra"

	"ramet/internal/sys/safetar"
	ramet "ramet/sdk/go"
)

func (a *app) templateCommand() *cobra.Command {
	command := &cobra.Command{Use: "template", Short: "Build and manage the project's templates"}
	command.AddCommand(a.buildCommand(), a.buildsCommand(), a.buildLogCommand())
	add := subcommands(command)
	show := func(template ramet.Template, err error) error {
		if err != nil {
			return err
		}
		return a.print(template, []any{template.Name})
	}
	add("ls", "List the project's own templates", 0, func(ctx context.Context, _ []string) error {
		templates, err := a.client.Templates(ctx)
		if err != nil {
			return err
		}
		rows := [][]any{{"NAME", "SIZE", "POOL", "BUILT", "STARTS"}}
		for _, t := range templates {
			rows = append(rows, []any{t.Name, mebibytes(t.SizeBytes), t.Pool, t.BuiltAt.Local().Format(time.DateTime), fmt.Sprintf("%.60s", t.Start.Command)})
		}
		return a.print(templates, rows...)
	})
	add("tag NAME NEW", "Give a template another name or tag", 2, func(ctx context.Context, args []string) error {
		return show(a.client.TagTemplate(ctx, args[0], args[1]))
	})
	add("pool NAME SIZE", "Keep some of a template's sandboxes ready", 2, func(ctx context.Context, args []string) error {
		size, err := strconv.Atoi(args[1])
		if err != nil {
			return fmt.Errorf("%q is not a number", args[1])
		}
		return show(a.client.SetPool(ctx, args[0], size))
	})
	add("rm NAME", "Delete one tag of a template", 1, func(ctx context.Context, args []string) error { return a.client.DeleteTemplate(ctx, args[0]) })
	return command
}

func (a *app) buildsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "builds [NAME[:TAG]]", Short: "List the running and recent builds", Args: arguments(0, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			builds, err := a.client.Builds(ctx, append(args, "")[0])
			if err != nil {
				return err
			}
			rows := [][]any{{"ID", "TEMPLATE", "TAGS", "STATE", "STARTED"}}
			for _, b := range builds {
				rows = append(rows, []any{b.ID, b.Template, strings.Join(b.Tags, ","), b.State, b.StartedAt.Local().Format(time.DateTime)})
			}
			return a.print(builds, rows...)
		}),
	}
}

// logPrinter writes what a build has said to the terminal.
type logPrinter struct{}

func (logPrinter) Write(text []byte) (int, error) {
	_, err := fmt.Print(printable(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n\t\r"))
	return len(text), err
}

func (a *app) buildLogCommand() *cobra.Command {
	var id string
	var failed, follow bool
	command := &cobra.Command{
		Use: "logs NAME[:TAG]", Short: "Print the log of a template's latest build", Args: arguments(1, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			builds, err := a.client.Builds(ctx, args[0])
			if err != nil {
				return err
			}
			i := slices.IndexFunc(builds, func(b ramet.Build) bool { return (id == "" || b.ID == id) && (!failed || b.State == "failed") })
			if i < 0 {
				return fmt.Errorf("no such build of %s is kept; `ramet template builds` lists those that are", args[0])
			} else if !a.json {
				_, err := a.client.BuildLog(ctx, builds[i].ID, logPrinter{}, follow)
				return err
			}
			var log strings.Builder
			build, err := a.client.BuildLog(ctx, builds[i].ID, &log, follow)
			if err != nil {
				return err
			}
			return a.print(map[string]any{"build": build, "log": log.String()})
		}),
	}
	command.Flags().StringVar(&id, "build", "", "the `id` of an earlier one")
	command.Flags().BoolVar(&failed, "failed", false, "the latest that has failed")
	command.Flags().BoolVarP(&follow, "follow", "f", false, "wait for more until it ends")
	return command
}

func (a *app) buildCommand() *cobra.Command {
	var options ramet.BuildOptions
	var file string
	var buildArgs []string
	var timeout time.Duration
	command := &cobra.Command{
		Use: "build NAME[:TAG] [DIR]", Short: "Build a template from a Dockerfile, or with --from from an image alone", Args: arguments(1, 2),
		RunE: action(func(ctx context.Context, args []string) (err error) {
			dir := append(args, ".")[1]
			if options.Args, err = parseEnv(buildArgs); err != nil {
				return err
			}
			images := []string{options.From}
			if options.From = withAbsolutePath(options.From); options.From == "" {
				text, err := os.ReadFile(cmp.Or(file, filepath.Join(dir, "Dockerfile")))
				if err != nil {
					return err
				}
				files, err := packContext(dir)
				if err != nil {
					return err
				}
				defer files.Close()
				options.Dockerfile, options.Context = string(text), files
				images = imagesIn(options.Dockerfile, options.Args)
			}
			options.RegistryLogins, options.Progress, options.Start.TimeoutMS = loginsFor(images...), a.progress(), int(timeout.Milliseconds())
			template, err := a.client.Build(ctx, args[0], options)
			if err != nil {
				return err
			}
			return a.print(template, []any{template.Name})
		}),
	}
	flags := command.Flags()
	flags.StringVarP(&file, "file", "f", "", "the Dockerfile (default DIR/Dockerfile)")
	flags.StringVar(&options.From, "from", "", "an image, or template:NAME, in place of a Dockerfile")
	flags.StringSliceVarP(&options.Tags, "tag", "t", nil, "more `tags` for the same name")
	flags.StringArrayVar(&buildArgs, "build-arg", nil, "NAME=VALUE for an ARG, or NAME to pass yours on")
	flags.StringVar(&options.Target, "target", "", "the stage to stop at")
	flags.BoolVar(&options.NoCache, "no-cache", false, "run every step again")
	flags.BoolVar(&options.Pull, "pull", false, "ask again what the base images' tags stand for")
	flags.StringSliceVar(&options.Network.Secrets, "secret", nil, "`names` of secrets for the gateway to add to the steps' requests")
	flags.BoolVar(&options.Network.Disabled, "no-network", false, "leave the steps, the start command and its sandboxes no way out")
	egressFlags(flags, &options.Network.Egress)
	flags.StringVar(&options.Start.Command, "start", "", "a `line` to start, which every sandbox then begins with")
	flags.BoolVar(&options.Start.Copies, "copies", false, "run that line once, and have sandboxes be copies that share its programs' keys and random state")
	flags.IntVar(&options.Start.ReadyPort, "ready-port", 0, "wait until this port is open")
	flags.StringVar(&options.Start.ReadyPath, "ready-path", "", "and until a GET of this succeeds there")
	flags.StringVar(&options.Start.ReadyCommand, "ready-command", "", "wait until this `line` succeeds")
	flags.DurationVar(&timeout, "ready-timeout", 0, "how long to wait (default 1m)")
	flags.IntVar(&options.CPUs, "cpus", 0, "its sandboxes' CPUs, unless they ask")
	flags.IntVar(&options.MemoryMiB, "memory-mib", 0, "their memory")
	flags.IntVar(&options.DiskMiB, "disk-mib", 0, "their disk")
	flags.StringVar(&options.Isolation, "isolation", "", "their kind of isolation")
	flags.IntVar(&options.Pool, "pool", 0, "how many to keep ready")
	return command
}

// packContext returns a tar of a directory, less what its .dockerignore names.
func packContext(dir string) (io.ReadCloser, error) {
	ignored, err := os.ReadFile(filepath.Join(dir, ".dockerignore"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	patterns, readErr := ignorefile.ReadAll(bytes.NewReader(ignored))
	matcher, err := patternmatcher.New(patterns)
	if err := errors.Join(readErr, err); err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	reader, writer := io.Pipe()
	go func() {
		writer.CloseWithError(safetar.PackSome(writer, dir, func(name string) (itself, below bool) {
			matched, _ := matcher.MatchesOrParentMatches(name) // The patterns were checked.
			return !matched, !matched || matcher.Exclusions()
		}))
	}()
	return reader, nil
}

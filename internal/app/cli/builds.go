package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func buildCommand(a *app) *cobra.Command {
	var options ramet.BuildOptions
	var sources buildSources
	var buildArgs, contexts, registries []string
	var secrets, sshKeys []string
	var settings settingsFlags
	command := &cobra.Command{
		Use:   "build NAME[:TAG] [DIR]",
		Short: "Build a template from a Dockerfile or a Compose file, or with --from from an image alone",
		Args:  arguments(1, 2),
		RunE: action(func(ctx context.Context, args []string) error {
			values, err := parseEnv(buildArgs)
			if err != nil {
				return err
			}
			options.Args = values
			options.NamedContexts, err = parseContexts(contexts)
			if err != nil {
				return err
			}
			if err := addBuildSecrets(&options, secrets, sshKeys); err != nil {
				return err
			}
			options.Progress = a.progress()
			options.TemplateSettings = settings.read()
			options.RegistryLogins, err = loginsAt(registries)
			if err != nil {
				return err
			}
			sources.dir = argumentOr(args, 1, "")
			return a.build(ctx, args[0], sources, options)
		}),
	}
	flags := command.Flags()
	flags.StringVarP(&sources.file, "file", "f", "", "the Dockerfile, or a Compose file (default DIR/Dockerfile, or else DIR's Compose file)")
	flags.StringArrayVar(&sources.composeFiles, "compose", nil, "a Compose `file` in DIR, whose stack runs in each sandbox; repeat it for more")
	flags.StringSliceVar(&registries, "registry-login", nil, "the `registries` whose logins Docker has stored, and a Compose file needs")
	flags.StringVar(&sources.from, "from", "", "an image, or template:NAME, in place of a Dockerfile")
	flags.StringSliceVarP(&options.Tags, "tag", "t", nil, "more `tags` for the same name")
	flags.StringArrayVar(&buildArgs, "build-arg", nil, "NAME=VALUE for an ARG, or NAME to pass on your own variable")
	flags.StringArrayVar(&contexts, "build-context", nil, "NAME=SOURCE to replace a stage or an image by docker-image://REFERENCE, template:NAME or a URL")
	flags.StringVar(&options.Target, "target", "", "the stage to stop at")
	flags.BoolVar(&options.NoCache, "no-cache", false, "run every step again")
	flags.BoolVar(&options.Pull, "pull", false, "ask the registries again what the base images' tags stand for")
	flags.StringArrayVar(&secrets, "secret", nil, "the `names` of secrets for the gateway to add to the steps' requests, or id=ID,src=FILE or id=ID,env=VARIABLE for RUN --mount=type=secret")
	flags.StringArrayVar(&sshKeys, "ssh", nil, "`ID=FILE`, such as default=$HOME/.ssh/id_ed25519: private keys that the server gets for RUN --mount=type=ssh")
	flags.BoolVar(&options.Network.Disabled, "no-network", false, "give the steps, the start command and the template's sandboxes no outbound network")
	egressFlags(flags, &options.Network.Egress)
	settings.addFlags(flags)
	return command
}

func (a *app) build(ctx context.Context, name string, sources buildSources, options ramet.BuildOptions) error {
	plan, err := sources.plan()
	if err != nil {
		return err
	}
	options.Compose = plan.compose
	if sources.from != "" {
		options.From = withAbsolutePath(sources.from)
		maps.Copy(options.RegistryLogins, loginsFor(sources.from))
	}
	if plan.dockerfile != "" {
		options.Dockerfile, err = readDockerfile(plan.dockerfile)
		if err != nil {
			return err
		}
		maps.Copy(options.RegistryLogins, loginsFor(imagesIn(options.Dockerfile, options.Args)...))
	}
	maps.Copy(options.RegistryLogins, loginsFor(imagesAmong(options.NamedContexts)...))
	if plan.contextDir != "" {
		ignore, err := findIgnoreFile(plan)
		if err != nil {
			return err
		}
		files := packContext(plan, ignore.patterns)
		defer files.Close()
		options.Dockerignore = ignore.forServer
		options.Context = files
	}
	return a.printTemplate(a.client.Build(ctx, name, options))
}

func buildsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "builds [NAME[:TAG]]",
		Short: "List the running and recent builds",
		Args:  arguments(0, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			builds, err := a.client.Builds(ctx, argumentOr(args, 0, ""))
			if err != nil {
				return err
			}
			rows := [][]any{{"ID", "TEMPLATE", "TAGS", "STATE", "STARTED"}}
			for _, b := range builds {
				rows = append(rows, []any{b.ID, b.Template, strings.Join(b.Tags, ","), b.State, localTime(b.StartedAt)})
			}
			return a.print(builds, rows...)
		}),
	}
}

func buildLogCommand(a *app) *cobra.Command {
	var id string
	var failed, follow bool
	command := &cobra.Command{
		Use:   "logs NAME[:TAG]",
		Short: "Print the log of a template's latest build",
		Args:  arguments(1, 1),
		RunE: action(func(ctx context.Context, args []string) error {
			builds, err := a.client.Builds(ctx, args[0])
			if err != nil {
				return err
			}
			i := slices.IndexFunc(builds, func(b ramet.Build) bool {
				return (id == "" || b.ID == id) && (!failed || b.State == "failed")
			})
			if i < 0 {
				return fmt.Errorf("no such build of %s is kept; `ramet template builds` lists those that are", args[0])
			}
			if !a.json {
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
	command.Flags().StringVar(&id, "build", "", "print the log of the build with this `id`")
	command.Flags().BoolVar(&failed, "failed", false, "print the log of the latest build that has failed")
	command.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the build ends")
	return command
}

// logPrinter writes a build's log to the terminal.
type logPrinter struct{}

func (logPrinter) Write(text []byte) (int, error) {
	_, err := fmt.Print(printableLog(string(text)))
	return len(text), err
}

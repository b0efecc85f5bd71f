package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

func artifactCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "artifact", Short: "Keep a sandbox's files beyond its life, and share them by link"}
	add := subcommands(command)
	var options ramet.ArtifactOptions
	save := add("save SANDBOX PATH", "Keep a file, or a directory as tar, and print the artifact's id", 2, func(ctx context.Context, args []string) error {
		saved, err := a.client.Sandbox(args[0]).SaveArtifact(ctx, args[1], options)
		if err != nil {
			return err
		}
		return a.print(saved, []any{saved.ID})
	})
	save.Flags().StringVar(&options.Name, "name", "", "the name of a download (default the file's name)")
	save.Flags().StringVarP(&options.User, "user", "u", "", "the user whose permissions apply (default user)")
	save.Flags().DurationVar(&options.TTL, "ttl", 0, "delete the artifact after this long (default never)")

	var sandboxID string
	list := add("ls", "List the artifacts", 0, func(ctx context.Context, _ []string) error {
		artifacts, err := a.client.Artifacts(ctx, sandboxID)
		if err != nil {
			return err
		}
		rows := [][]any{{"ID", "NAME", "SANDBOX", "BYTES", "AGE"}}
		for _, each := range artifacts {
			rows = append(rows, []any{each.ID, each.Name, each.SandboxID, each.SizeBytes, age(each.CreatedAt)})
		}
		return a.print(artifacts, rows...)
	})
	list.Flags().StringVar(&sandboxID, "sandbox", "", "list only the artifacts of the sandbox with this `id`")

	add("get ARTIFACT FILE", "Write an artifact to a file, or with - to standard output", 2, func(ctx context.Context, args []string) error {
		data, err := a.client.OpenArtifact(ctx, args[0])
		if err != nil {
			return err
		}
		return saveDownload(data, args[1])
	})

	var validFor time.Duration
	share := add("link ARTIFACT", "Print a link that works without a key, for a time", 1, func(ctx context.Context, args []string) error {
		link, err := a.client.LinkArtifact(ctx, args[0], validFor)
		if err != nil {
			return err
		}
		return a.print(link, []any{link.URL})
	})
	share.Flags().DurationVar(&validFor, "ttl", time.Hour, "how long the link works")

	add("rm ARTIFACT", "Delete an artifact, after which its links no longer work", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteArtifact(ctx, args[0])
	})
	return command
}

package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

// withAbsolutePath completes the path of an image in a local file. A server on this host needs that, and it does no harm with another.
func withAbsolutePath(image string) string {
	kind, path, _ := strings.Cut(image, ":")
	if kind != "oci" && kind != "docker-archive" {
		return image
	}
	if _, err := os.Stat(path); err != nil {
		return image
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return image
	}
	return kind + ":" + absolute
}

// progress returns a function that prints the events of a pull or a build, as lines that also suit a log.
func (a *app) progress() func(ramet.Progress) {
	if a.json {
		return func(ramet.Progress) {}
	}
	var shownAt time.Time
	isWithinLine := false
	return func(p ramet.Progress) {
		layer := p.Layer
		isOutput := p.Type != "step" && layer == nil
		if isWithinLine && !isOutput {
			fmt.Fprintln(os.Stderr)
		}
		isWithinLine = isOutput && p.Text != "" && !strings.HasSuffix(p.Text, "\n")
		switch {
		case p.Type == "step":
			fmt.Fprintln(os.Stderr, "=>", printable(p.Text, ""))
		case layer == nil:
			fmt.Fprint(os.Stderr, printableLog(p.Text))
		case layer.Cached:
			fmt.Fprintf(os.Stderr, "layer %d of %d: here already\n", layer.Layer, layer.Layers)
		case layer.Done:
			fmt.Fprintf(os.Stderr, "layer %d of %d: done, %s\n", layer.Layer, layer.Layers, mebibytes(layer.Bytes))
		case layer.Total > 0 && layer.Bytes > 1<<20 && time.Since(shownAt) > 2*time.Second:
			shownAt = time.Now()
			fmt.Fprintf(os.Stderr, "layer %d of %d: %d%% of %s\n", layer.Layer, layer.Layers, 100*layer.Bytes/layer.Total, mebibytes(layer.Total))
		}
	}
}

func imageCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "image", Short: "Manage the project's OCI images"}
	command.AddCommand(imageExportCommand(a))
	add := subcommands(command)
	command.AddCommand(pullCommand(a))
	add("ls", "List the images", 0, func(ctx context.Context, _ []string) error {
		images, err := a.client.Images(ctx)
		if err != nil {
			return err
		}
		rows := [][]any{{"IMAGE", "DIGEST", "SIZE", "EVICTED", "PULLED"}}
		for _, image := range images {
			rows = append(rows, []any{image.Reference, fmt.Sprintf("%.19s", image.Digest), mebibytes(image.SizeBytes), image.Evicted, localTime(image.PulledAt)})
		}
		return a.print(images, rows...)
	})
	add("rm IMAGE", "Forget an image, and free the layers that nothing else needs", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteImage(ctx, withAbsolutePath(args[0]))
	})
	return command
}

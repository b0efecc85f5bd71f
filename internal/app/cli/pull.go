package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

// maxImageListBytes is the most that the server takes in one request.
const maxImageListBytes = 4 << 20

func pullCommand(a *app) *cobra.Command {
	var options ramet.PullOptions
	var file string
	command := &cobra.Command{
		Use:   "pull [IMAGE...]",
		Short: "Fetch images, or ask their registries again what their tags stand for",
		Args:  arguments(0, unlimited),
	}
	command.RunE = action(func(ctx context.Context, args []string) error {
		if file == "" && len(args) == 0 {
			return usageError(command)
		}
		listed, err := readImageList(file)
		if err != nil {
			return fmt.Errorf("--file: %w", err)
		}
		var images []string
		for _, image := range append(args, listed...) {
			images = append(images, withAbsolutePath(image))
		}
		options.RegistryLogins = loginsFor(images...)
		// For a single image, IfMissing would also leave in the object store the data that is only there.
		if file == "" && len(images) == 1 && !options.IfMissing {
			return a.pullOne(ctx, images[0], options)
		}
		return a.pullList(ctx, images, options)
	})
	command.Flags().StringVarP(&file, "file", "f", "", "a `file` with an image on each line, or - for the standard input")
	command.Flags().BoolVar(&options.IfMissing, "if-missing", false, "ask no registry about an image that is here")
	return command
}

// readImageList leaves out empty lines and comments. The path may be empty.
func readImageList(path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	file := os.Stdin
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		file = opened
	}
	content, err := io.ReadAll(io.LimitReader(file, maxImageListBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxImageListBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxImageListBytes>>20)
	}
	var images []string
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\ufeff")) {
		image := strings.TrimSpace(line)
		if image != "" && !strings.HasPrefix(image, "#") {
			images = append(images, image)
		}
	}
	if images == nil {
		return nil, fmt.Errorf("%s names no image", path)
	}
	return images, nil
}

func (a *app) pullOne(ctx context.Context, reference string, options ramet.PullOptions) error {
	options.Progress = a.progress()
	image, err := a.client.Pull(ctx, reference, options)
	if err != nil {
		return err
	}
	return a.print(image, []any{image.Digest})
}

// pullList prints every result, and then fails if any image has.
func (a *app) pullList(ctx context.Context, references []string, options ramet.PullOptions) error {
	if !a.json {
		options.Progress = listProgress(len(slices.Compact(slices.Sorted(slices.Values(references)))))
	}
	results, err := a.client.PullList(ctx, references, options)
	if err != nil {
		return err
	}
	var failed, evicted int
	rows := [][]any{{"IMAGE", "RESULT"}}
	for _, result := range results {
		if result.Error != nil {
			failed++
			rows = append(rows, []any{result.Reference, string(result.Error.Code)})
			continue
		}
		if result.Image.Evicted {
			evicted++
		}
		rows = append(rows, []any{result.Reference, result.Image.Digest})
	}
	if err := a.print(results, rows...); err != nil {
		return err
	}
	if evicted > 0 {
		fmt.Fprintf(os.Stderr, "ramet: %d of the images are evicted already, since the server's --image-mib has no room for all\n", evicted)
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d images could not be pulled", failed, len(results))
	}
	return nil
}

// listProgress returns a function that prints each result and each wait, and now and then how far a large layer has come.
func listProgress(total int) func(ramet.Progress) {
	// The images are counted by name, since a request that is sent again repeats their results.
	finished := make(map[string]bool)
	var shownAt time.Time
	return func(p ramet.Progress) {
		reference := printable(p.Reference, "")
		switch {
		case p.Result != nil:
			finished[p.Reference] = true
			fmt.Fprintf(os.Stderr, "[%d/%d] %s\n", len(finished), total, describePull(*p.Result))
		case p.Layer == nil:
			fmt.Fprintf(os.Stderr, "%s: %s", reference, printableLog(p.Text))
		case !p.Layer.Done && p.Layer.Total > 0 && p.Layer.Bytes > 1<<20 && time.Since(shownAt) > 2*time.Second:
			shownAt = time.Now()
			layer := p.Layer
			fmt.Fprintf(os.Stderr, "%s: layer %d of %d: %d%% of %s\n", reference, layer.Layer, layer.Layers, 100*layer.Bytes/layer.Total, mebibytes(layer.Total))
		}
	}
}

func describePull(result ramet.PullResult) string {
	if result.Error != nil {
		return "failed: " + printable(strings.TrimPrefix(result.Error.Message, "image: "), "")
	}
	return printable(result.Reference, "") + ": done, " + mebibytes(result.Image.SizeBytes)
}

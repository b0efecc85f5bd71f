package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"

	ramet "ramet/sdk/go"
)

var (
	argument = regexp.MustCompile(`(?im)^\s*ARG\s+(\w+)="?([^\s"]*)`)
	source   = regexp.MustCompile(`(?im)(?:^\s*FROM\s+(?:--\S+\s+)*|--from=)"?([^\s"]+)"?(?:[ \t]+AS[ \t]+(\S+))?`)
	isLocal  = regexp.MustCompile(`^(scratch$|\d+$|template:|oci:|docker-archive:)`)
)

// imagesIn reads a Dockerfile only well enough to choose which logins to send along.
func imagesIn(dockerfile string, given map[string]string) (images []string) {
	values, stages := make(map[string]string), make(map[string]bool)
	for _, match := range argument.FindAllStringSubmatch(dockerfile, -1) {
		values[match[1]] = cmp.Or(values[match[1]], match[2])
	}
	for _, match := range source.FindAllStringSubmatch(dockerfile, -1) {
		image := os.Expand(match[1], func(variable string) string {
			variable, otherwise, _ := strings.Cut(variable, ":-")
			return cmp.Or(given[variable], values[variable], otherwise)
		})
		if !stages[strings.ToLower(image)] && !isLocal.MatchString(image) {
			images = append(images, image)
		}
		stages[strings.ToLower(match[2])] = true
	}
	return images
}

// loginsFor returns those that Docker has for the registries of some images.
func loginsFor(images ...string) map[string]ramet.Login {
	logins := make(map[string]ramet.Login)
	for _, image := range images {
		if reference, err := name.ParseReference(image); err == nil && !isLocal.MatchString(image) {
			if found, err := authn.DefaultKeychain.Resolve(reference.Context()); err == nil {
				if login, err := found.Authorization(); err == nil && login.Password != "" {
					logins[reference.Context().RegistryStr()] = ramet.Login{Username: login.Username, Password: login.Password}
				}
			}
		}
	}
	return logins
}

// withAbsolutePath is right for a server on this host, and harmless for another.
func withAbsolutePath(image string) string {
	if kind, path, _ := strings.Cut(image, ":"); kind == "oci" || kind == "docker-archive" {
		if _, err := os.Stat(path); err == nil {
			path, _ = filepath.Abs(path)
			return kind + ":" + path
		}
	}
	return image
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

// progress prints a pull's or a build's events, as lines that also suit a log.
func (a *app) progress() func(ramet.Progress) {
	var shownAt time.Time
	return func(p ramet.Progress) {
		switch layer := p.Layer; {
		case a.json:
		case p.Type == "step":
			fmt.Fprintln(os.Stderr, "=>", printable(p.Text, ""))
		case layer == nil:
			fmt.Fprint(os.Stderr, printable(strings.ReplaceAll(p.Text, "\r\n", "\n"), "\n\t\r"))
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

func (a *app) imageCommand() *cobra.Command {
	command := &cobra.Command{Use: "image", Short: "Manage the project's OCI images"}
	add := subcommands(command)
	add("pull IMAGE", "Fetch an image, or ask again what its tag stands for", 1, func(ctx context.Context, args []string) error {
		image, err := a.client.Pull(ctx, withAbsolutePath(args[0]), ramet.PullOptions{RegistryLogins: loginsFor(args[0]), Progress: a.progress()})
		if err != nil {
			return err
		}
		return a.print(image, []any{image.Digest})
	})
	add("ls", "List the images", 0, func(ctx context.Context, _ []string) error {
		images, err := a.client.Images(ctx)
		if err != nil {
			return err
		}
		rows := [][]any{{"IMAGE", "DIGEST", "SIZE", "EVICTED", "PULLED"}}
		for _, image := range images {
			rows = append(rows, []any{image.Reference, fmt.Sprintf("%.19s", image.Digest), mebibytes(image.SizeBytes), image.Evicted, image.PulledAt.Local().Format(time.DateTime)})
		}
		return a.print(images, rows...)
	})
	add("rm IMAGE", "Forget an image, and free what nothing else needs of it", 1, func(ctx context.Context, args []string) error {
		return a.client.DeleteImage(ctx, withAbsolutePath(args[0]))
	})
	return command
}

package sources

import (
	"context"
	"io"
	"path"
	"strings"

	"ramet/internal/image/build"
	"ramet/internal/image/layer"
	"ramet/internal/sys/dockerignore"
	"ramet/internal/sys/errdefs"
)

// loadContext returns all files that are not ignored. BuildKit asks a client only for the paths that the steps read.
// Here the whole context has come already, and each step is cached by what it reads, so narrowing it would gain nothing.
func (l *Loader) loadContext(ctx context.Context) (build.State, error) {
	l.contextMu.Lock()
	defer l.contextMu.Unlock()
	if l.context != nil || len(l.config.Context) == 0 {
		return l.context, nil
	}
	merger, err := l.job.Pins.NewMerger(ctx)
	if err != nil {
		return nil, err
	}
	defer merger.Close()
	files, err := merger.Merge(l.config.Context)
	if err != nil {
		return nil, err
	}
	changed, err := l.config.prepare(ctx, files)
	if err != nil {
		return nil, err
	}
	if !changed { // The CLI has done it all.
		l.context = l.config.Context
		return l.context, nil
	}
	name, err := l.job.UnpackOutputOf(ctx, func(w io.Writer) error { return files.WriteTar(ctx, w, "/", "/") })
	if err != nil {
		return nil, err
	}
	l.temporary = append(l.temporary, name)
	l.context = build.State{name}
	return l.context, nil
}

// prepare does to a context what Docker's client does: it drops the files that are ignored, and gives the others to root.
func (c Config) prepare(ctx context.Context, files *layer.Tree) (changed bool, _ error) {
	patterns, err := c.patternsFor(ctx, files)
	if err != nil {
		return false, err
	}
	err = files.Prune(ctx, func(name string) (itself, below bool) {
		itself, below = patterns.Wanted(name)
		changed = changed || !itself
		return itself, below
	})
	if err != nil {
		return false, err
	}
	return files.GiveToRoot() || changed, nil
}

func (c Config) patternsFor(ctx context.Context, files *layer.Tree) (*dockerignore.Patterns, error) {
	if c.Dockerignore != nil {
		patterns, err := dockerignore.Read(strings.NewReader(*c.Dockerignore))
		if err != nil {
			return nil, errdefs.Field("dockerignore", "%v", err)
		}
		return patterns, nil
	}
	name, err := c.findIgnoreFile(ctx, files)
	if err != nil {
		return nil, err
	}
	var text io.Reader = strings.NewReader("")
	if file := files.Open(name); file != nil {
		text = file
	}
	patterns, err := dockerignore.Read(text)
	if err != nil {
		return nil, errdefs.New(errdefs.Invalid, "%.200s: %v", name, err)
	}
	return patterns, nil
}

// maxIgnoreFiles bounds the Dockerfiles that are compared with the request's.
const maxIgnoreFiles = 1000

// findIgnoreFile prefers the Dockerfile's own NAME.dockerignore to the one at the top. A request has
// only the Dockerfile's text, so NAME is the file with that text, or else a Dockerfile that was left out.
func (c Config) findIgnoreFile(ctx context.Context, files *layer.Tree) (string, error) {
	if c.Dockerfile == "" {
		return dockerignore.Name, nil
	}
	own, err := c.findOwnIgnoreFiles(ctx, files)
	if err != nil {
		return "", err
	}
	const usualDockerfile = "Dockerfile"
	switch {
	case len(own) > 1:
		return "", errdefs.Field("dockerignore", "must be given, since both %.200q and %.200q lie beside a copy of the Dockerfile", own[0], own[1])
	case len(own) == 1:
		return own[0], nil
	case files.Open(usualDockerfile) == nil && files.Open(usualDockerfile+dockerignore.Name) != nil:
		return usualDockerfile + dockerignore.Name, nil
	}
	return dockerignore.Name, nil
}

// findOwnIgnoreFiles returns each NAME.dockerignore whose NAME has the request's Dockerfile.
func (c Config) findOwnIgnoreFiles(ctx context.Context, files *layer.Tree) ([]string, error) {
	var own []string
	compared := 0
	err := files.Visit(ctx, func(name string) error {
		dockerfile, isIgnoreFile := strings.CutSuffix(name, dockerignore.Name)
		if !isIgnoreFile || path.Base(name) == dockerignore.Name {
			return nil
		}
		compared++
		if compared > maxIgnoreFiles {
			return errdefs.Field("dockerignore", "must be given, since the context has more than %d files named NAME%s", maxIgnoreFiles, dockerignore.Name)
		}
		isOwn, err := hasText(files.Open(dockerfile), c.Dockerfile)
		if isOwn {
			own = append(own, name)
		}
		return err
	})
	return own, err
}

// hasText allows for what a program does when it reads a file as text.
func hasText(file *io.SectionReader, text string) (bool, error) {
	if file == nil || file.Size() > 2*int64(len(text))+1024 {
		return false, nil
	}
	content, err := io.ReadAll(file)
	if err != nil {
		return false, err
	}
	return plainText(string(content)) == plainText(text), nil
}

func plainText(text string) string {
	text = strings.TrimPrefix(text, "\ufeff")
	text = strings.ReplaceAll(text, "\r\n", "\n")
	return strings.TrimSpace(text)
}

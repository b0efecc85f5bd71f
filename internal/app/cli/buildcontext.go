package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"ramet/internal/sys/dockerignore"
	"ramet/internal/sys/safetar"
)

// ignoreFile says what a build leaves out of its context.
type ignoreFile struct {
	patterns *dockerignore.Patterns
	// forServer has the file's text, if the server might otherwise pick another file.
	forServer *string
}

// findIgnoreFile prefers the Dockerfile's own file, which lies beside it, to the one at the top of the context.
func findIgnoreFile(plan buildPlan) (ignoreFile, error) {
	if plan.dockerfile == "" {
		return ignoreFile{}, nil // Only a stack is built without one.
	}
	if own := plan.dockerfile + dockerignore.Name; exists(own) {
		return readIgnoreFile(own)
	}
	file, err := readIgnoreFile(filepath.Join(plan.contextDir, dockerignore.Name))
	if !exists(filepath.Join(plan.contextDir, "Dockerfile"+dockerignore.Name)) {
		file.forServer = nil // The server finds the same file, and older servers do not know the field.
	}
	return file, err
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return !errors.Is(err, fs.ErrNotExist)
}

// readIgnoreFile takes a missing file for an empty one.
func readIgnoreFile(name string) (ignoreFile, error) {
	text, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return ignoreFile{}, err
	}
	patterns, err := dockerignore.Read(bytes.NewReader(text))
	if err != nil {
		return ignoreFile{}, fmt.Errorf("%s: %w", name, err)
	}
	return ignoreFile{patterns: patterns, forServer: new(string(text))}, nil
}

// packContext returns a tar of a build's directory, without the files that are ignored.
// The server would leave them out too, but they must not leave this machine. A stack needs them all.
func packContext(plan buildPlan, patterns *dockerignore.Patterns) io.ReadCloser {
	wanted := func(string) (itself, below bool) { return true, true }
	if plan.compose == nil {
		wanted = patterns.Wanted
	}
	reader, writer := io.Pipe()
	go func() {
		writer.CloseWithError(safetar.PackContext(writer, plan.contextDir, wanted))
	}()
	return reader
}

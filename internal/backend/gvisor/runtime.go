package gvisor

import (
	"embed"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"ramet/internal/hostfile"
)

// A runtime is a sentry, a launcher and an agent that were built together. Its
// id is a hash of the three.
//
//go:embed runtime
var embedded embed.FS

// Where each embedded file goes in a runtime's directory.
const (
	sentryFile   = "jail/sentry"
	launcherFile = "launcher"
	agentFile    = "agent.erofs"
)

// RuntimeID returns the id of the runtime that this binary carries.
func RuntimeID() (string, error) {
	id, err := embedded.ReadFile("runtime/id")
	if err != nil {
		return "", errors.New("this binary carries no sandbox runtime; build it with make")
	}
	return strings.TrimSpace(string(id)), nil
}

// unpackRuntime writes the embedded runtime to dir, unless it is there.
func unpackRuntime(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	partial := dir + ".partial"
	jail := filepath.Join(partial, filepath.Dir(sentryFile))
	// The sentry's user must be able to enter the jail, whatever the umask.
	if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(jail, 0o755), os.Chmod(jail, 0o755)); err != nil {
		return err
	}
	for _, name := range []string{sentryFile, launcherFile, agentFile} {
		if err := unpackFile(filepath.Join(partial, name)); err != nil {
			return errors.Join(err, os.RemoveAll(partial))
		}
	}
	if err := os.Rename(partial, dir); err != nil {
		return err
	}
	// Snapshots will depend on it after a power cut.
	return errors.Join(hostfile.Sync(filepath.Join(dir, filepath.Dir(sentryFile))), hostfile.Sync(dir), hostfile.Sync(filepath.Dir(dir)))
}

func unpackFile(name string) error {
	source, err := embedded.Open("runtime/" + filepath.Base(name))
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Chmod(0o555), file.Sync(), file.Close())
}

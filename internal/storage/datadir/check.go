package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"ramet/internal/sys/hostfile"
)

// beforeFirstStart is what an operator, a file system or the container image may put in a new directory.
var beforeFirstStart = []string{"api-key", "secrets-key", "archive-key", "acme", "cache", "lock", hostfile.LostAndFound}

// Check changes nothing. It refuses a directory that is someone else's, or that has lost its database or its place in a fleet.
func Check(dir string) error {
	if hasContent(filepath.Join(dir, DatabaseFile)) || hasContent(filepath.Join(dir, NodeFile)) {
		return nil
	}
	mark, err := readMark(dir)
	if err != nil {
		return err
	}
	if mark.Run != "" || hasStoredData(dir) {
		return fmt.Errorf("the data directory %s has been used, but its %s (in a fleet, its %s) is missing or empty, and nothing was changed; "+
			"put that file back, or restore a backup into a new directory, or begin anew with another --data", dir, DatabaseFile, NodeFile)
	}
	if mark.ID != "" { // Its first start did not get far.
		return nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if isForeign(dir, entry.Name()) {
			return fmt.Errorf("%s is not a data directory of Ramet's, since it has %q and no %s, and nothing was changed; "+
				"give --data a directory that is empty or missing", dir, entry.Name(), DatabaseFile)
		}
	}
	return nil
}

func hasContent(file string) bool {
	info, err := os.Stat(file)
	return err == nil && info.Size() > 0
}

// hasStoredData recognizes a directory of a release that wrote no mark.
func hasStoredData(dir string) bool {
	for _, folder := range recordedFolders {
		if slices.ContainsFunc(namesIn(filepath.Join(dir, folder)), isID) {
			return true
		}
	}
	return false
}

// isForeign reports whether an entry of a new directory is someone else's. The server's own log may be redirected there.
func isForeign(dir, name string) bool {
	if slices.Contains(beforeFirstStart, name) || isDraft(name) {
		return false
	}
	info, err := os.Stat(filepath.Join(dir, name))
	if err != nil {
		return true
	}
	if info.IsDir() { // An empty one may be a mount for a part of the data.
		return len(namesIn(filepath.Join(dir, name))) > 0
	}
	ownLog, err := os.Stderr.Stat()
	return err != nil || !os.SameFile(info, ownLog)
}

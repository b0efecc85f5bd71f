package backend

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
)

// isScratchName recognizes what Ramet puts in the scratch directory: a temporary file or directory, whose name ends in a random number.
var isScratchName = regexp.MustCompile(`^((backup|driver)-)?[0-9]+$`).MatchString

// clearScratch removes what an earlier server has left. It keeps the directory itself, which a full disk might have no room to make again.
func clearScratch(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if isScratchName(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

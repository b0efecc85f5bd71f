package backend

import (
	"os"
	"path/filepath"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/image/fetcher"
)

// ImageError implements sandbox.Machine.
func (m *machine) ImageError(since time.Time) error {
	return fetcher.ErrorSince(string(m.runtime.images), m.findImageName(), since)
}

// findImageName returns "" if it cannot tell. Of a machine that an earlier server has started, only its open files do.
func (m *machine) findImageName() string {
	if name := m.imageName.Load(); name != nil {
		return *name
	}
	for _, descriptor := range m.openPaths() {
		path, _ := os.Readlink(descriptor) // It may have been closed just now.
		if filepath.Ext(path) == builtin.Extension && !builtin.IsBuiltIn(path) {
			return filepath.Base(path)
		}
	}
	return ""
}

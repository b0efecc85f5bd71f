package backend

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ramet/internal/sandbox"
)

// KeptFiles implements sandbox.Backend.
func (b *Backend) KeptFiles(name string) sandbox.Holdings {
	if name == "" {
		return nil
	}
	dir := filepath.Join(b.snapshotsDir, name)
	entries, _ := os.ReadDir(dir) // One that is gone has none.
	if len(entries) <= 1 {        // A hollow one has only its description.
		return nil
	}
	files := make(sandbox.Holdings, len(entries))
	for _, entry := range entries {
		var stat unix.Stat_t
		if unix.Stat(filepath.Join(dir, entry.Name()), &stat) != nil {
			continue
		}
		// The time tells a file from a later one that has been given its inode.
		files[fmt.Sprint(stat.Ino, stat.Mtim.Nano())] = stat.Blocks * 512
	}
	return files
}

package tmpfs

import (
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// Used returns what a tmpfs holds.
func Used(vfsfs *vfs.Filesystem) (bytes, files uint64) {
	fs := vfsfs.Impl().(*filesystem)
	return fs.pagesUsed.Load() << hostarch.PageShift, fs.inodesUsed.Load()
}

// Resize sets the limits of a tmpfs, but not below what it holds. The kernel must be paused.
func Resize(vfsfs *vfs.Filesystem, bytes, files uint64) {
	if fs, ok := vfsfs.Impl().(*filesystem); ok {
		fs.maxSizeInPages = max(bytes>>hostarch.PageShift, fs.pagesUsed.Load())
		fs.maxInodes = max(files, fs.inodesUsed.Load())
	}
}

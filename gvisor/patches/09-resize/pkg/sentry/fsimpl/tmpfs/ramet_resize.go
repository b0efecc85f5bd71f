package tmpfs

import (
	"fmt"
	"strings"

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
		fs.showLimits()
	}
}

// showLimits brings the options that /proc/mounts shows up to date.
func (fs *filesystem) showLimits() {
	options := strings.Split(fs.mopts, ",")
	for i, option := range options {
		switch name, _, _ := strings.Cut(option, "="); name {
		case optSize:
			options[i] = fmt.Sprintf("size=%dk", fs.maxSizeInPages<<hostarch.PageShift>>10)
		case optNrInodes:
			options[i] = fmt.Sprintf("nr_inodes=%d", fs.maxInodes)
		}
	}
	fs.mopts = strings.Join(options, ",")
}

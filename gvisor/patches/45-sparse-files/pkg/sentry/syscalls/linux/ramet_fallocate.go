package linux

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// isKnownFallocateMode leaves out the modes that move data, as most of Linux's file systems do.
func isKnownFallocateMode(mode uint64) bool {
	const keepSize = linux.FALLOC_FL_KEEP_SIZE
	switch mode {
	case 0, keepSize, linux.FALLOC_FL_PUNCH_HOLE | keepSize, linux.FALLOC_FL_ZERO_RANGE, linux.FALLOC_FL_ZERO_RANGE | keepSize:
		return true
	}
	return false
}

// fallocateGrows reports whether a call of fallocate makes a file longer. Only then does RLIMIT_FSIZE apply.
func fallocateGrows(t *kernel.Task, file *vfs.FileDescription, mode uint64, end int64) bool {
	if mode&linux.FALLOC_FL_KEEP_SIZE != 0 {
		return false
	}
	stat, err := file.Stat(t, vfs.StatOptions{Mask: linux.STATX_SIZE})
	return err != nil || uint64(end) > stat.Size
}

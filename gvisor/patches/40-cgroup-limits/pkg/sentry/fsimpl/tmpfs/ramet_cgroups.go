package tmpfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// No kill frees a file's pages, so one long call must not take its cgroup far past the limit.

// writerIsOutOfMemory ends a call such as copy_file_range(2), whose task then meets the limit on its way back.
func (rf *regularFile) writerIsOutOfMemory(ctx context.Context) bool {
	return !rf.inode.fs.mf.IsDiskBacked() && !pgalloc.CgroupHasRoom(ctx, 0)
}

// fitsInCgroup reports whether the caller's cgroup has room for what a fallocate(2) would add.
func (rf *regularFile) fitsInCgroup(ctx context.Context, mode, offset, length uint64) bool {
	end, ok := hostarch.PageRoundUp(offset + length)
	if !ok || end <= offset || mode&linux.FALLOC_FL_PUNCH_HOLE != 0 || rf.inode.fs.mf.IsDiskBacked() {
		return true
	}
	wanted := memmap.MappableRange{Start: hostarch.PageRoundDown(offset), End: end}
	rf.dataMu.RLock()
	missing := rf.data.PagesToFill(wanted, wanted)
	rf.dataMu.RUnlock()
	return missing == 0 || pgalloc.CgroupHasRoom(ctx, missing<<hostarch.PageShift)
}

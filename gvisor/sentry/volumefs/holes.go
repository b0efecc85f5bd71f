package volumefs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/memmap"

	"ramet/internal/storage/volume/calls"
)

// Allocate reserves room by a file's length, since that is what a volume counts. So it can reserve none beyond the end.
func (f *file) Allocate(ctx context.Context, mode, offset, length uint64) error {
	if err := f.node.fs.checkWriter(ctx); err != nil {
		return err
	}
	if mode&linux.FALLOC_FL_PUNCH_HOLE == 0 {
		if err := f.node.reserveUpTo(ctx, int64(offset+length), mode); err != nil {
			return err
		}
	}
	if mode&(linux.FALLOC_FL_PUNCH_HOLE|linux.FALLOC_FL_ZERO_RANGE) == 0 {
		return nil
	}
	return f.node.punch(ctx, memmap.MappableRange{Start: offset, End: offset + length})
}

func (n *node) reserveUpTo(ctx context.Context, end int64, mode uint64) error {
	if mode&linux.FALLOC_FL_KEEP_SIZE == 0 {
		_, err := n.do(ctx, calls.Arguments{Op: calls.Grow, Length: end}, nil, nil)
		return err
	}
	if err := n.refresh(ctx); err != nil {
		return err
	}
	if end > n.known().Size {
		return linuxerr.EOPNOTSUPP
	}
	return nil
}

// punch makes a hole on the volume, and clears the mapped pages.
func (n *node) punch(ctx context.Context, hole memmap.MappableRange) error {
	n.dataMu.Lock()
	defer n.dataMu.Unlock()
	_, err := n.do(ctx, calls.Arguments{Op: calls.Punch, Offset: int64(hole.Start), Length: int64(hole.Length())}, nil, nil)
	if err != nil {
		return err
	}
	return n.editPagesLocked(hole, func(pages safemem.BlockSeq, _ uint64) (uint64, error) { return safemem.ZeroSeq(pages) })
}

// seekDataOrHole returns the offset that SEEK_DATA or SEEK_HOLE finds.
func (n *node) seekDataOrHole(ctx context.Context, offset int64, whence int32) (int64, error) {
	if offset < 0 {
		return 0, linuxerr.ENXIO
	}
	if err := n.writeBack(ctx); err != nil {
		return 0, err
	}
	reply, err := n.do(ctx, calls.Arguments{Op: calls.Seek, Offset: offset, Mode: uint32(whence)}, nil, nil)
	return reply.Offset, err
}

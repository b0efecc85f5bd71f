package mm

import (
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// ioPiece is the most that one step of a copy commits before the memory limit
// is looked at again.
const ioPiece = 4 << 20

// inPieces runs a large copy piece by piece, and cuts it short at the memory
// limit: one read(2) into a fresh buffer could otherwise commit gigabytes.
func (mm *MemoryManager) inPieces(ctx context.Context, ars hostarch.AddrRangeSeq, copyPiece func(hostarch.AddrRangeSeq) (int64, error)) (int64, error) {
	var done int64
	for ars.NumBytes() > 0 {
		piece := ars.TakeFirst64(ioPiece)
		n, err := copyPiece(piece)
		done += n
		if err != nil || n < piece.NumBytes() {
			return done, err
		}
		if ars = ars.DropFirst64(n); ars.NumBytes() > 0 && (mm.mf.CheckLimit() || !pgalloc.CgroupHasRoom(ctx, 0)) {
			return done, linuxerr.ErrInterrupted // The guest sees a short count.
		}
	}
	return done, nil
}

// MemoryHeld returns the bytes of main memory that mm keeps allocated. Unlike
// the resident set, it leaves out mapped files, which a kill would not free.
func (mm *MemoryManager) MemoryHeld() uint64 {
	mm.activeMu.RLock()
	defer mm.activeMu.RUnlock()
	var held uint64
	for pseg := mm.pmas.FirstSegment(); pseg.Ok(); pseg = pseg.NextSegment() {
		if pseg.ValuePtr().file == mm.mf {
			held += uint64(pseg.Range().Length())
		}
	}
	return held
}

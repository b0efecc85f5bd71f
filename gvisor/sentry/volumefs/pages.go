package volumefs

import (
	"cmp"
	"io"
	"maps"
	"math"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/safemem"
	"gvisor.dev/gvisor/pkg/sentry/fsutil"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/usage"

	"ramet/internal/storage/volume/calls"
)

// pages are the mapped parts of a file, copied into the guest's memory. A node implements memmap.Mappable.
type pages struct {
	mapsMu   sync.Mutex
	mappings memmap.MappingSet

	dataMu sync.Mutex
	memory *pgalloc.MemoryFile
	cache  fsutil.FileRangeSet
	dirty  fsutil.DirtySet
	// asOf is the file's time of modification when the oldest page was read.
	asOf int64
}

var wholeFile = memmap.MappableRange{End: hostarch.PageRoundDown(uint64(math.MaxInt64))}

func (n *node) AddMapping(_ context.Context, space memmap.MappingSpace, at hostarch.AddrRange, offset uint64, writable bool) error {
	n.mapsMu.Lock()
	defer n.mapsMu.Unlock()
	n.mappings.AddMapping(space, at, offset, writable)
	return nil
}

func (n *node) CopyMapping(ctx context.Context, space memmap.MappingSpace, _, to hostarch.AddrRange, offset uint64, writable bool) error {
	return n.AddMapping(ctx, space, to, offset, writable)
}

func (n *node) RemoveMapping(ctx context.Context, space memmap.MappingSpace, at hostarch.AddrRange, offset uint64, writable bool) {
	n.mapsMu.Lock()
	defer n.mapsMu.Unlock()
	n.dataMu.Lock()
	defer n.dataMu.Unlock()
	for _, unmapped := range n.mappings.RemoveMapping(space, at, offset, writable) {
		n.dropLocked(ctx, unmapped)
	}
}

func (*node) MayUseHugepages() bool { return false }

// InvalidateUnsavable keeps a volume's data out of snapshots, and so out of frozen layers.
func (n *node) InvalidateUnsavable(ctx context.Context) error {
	n.mapsMu.Lock()
	defer n.mapsMu.Unlock()
	n.mappings.InvalidateAll(memmap.InvalidateOpts{})
	n.dataMu.Lock()
	defer n.dataMu.Unlock()
	n.dropLocked(ctx, wholeFile)
	return nil
}

func (n *node) dropLocked(ctx context.Context, part memmap.MappableRange) {
	_ = n.writeBackLocked(ctx, part) // As on Linux, only msync tells of a failure.
	n.dirty.KeepClean(part)
	if n.cache.Drop(part, n.memory); n.cache.IsEmpty() {
		cached.remove(n)
	}
}

// syncPages writes the mapped pages back, and has them read again. Programs may be running.
func (n *node) syncPages(ctx context.Context) {
	n.mapsMu.Lock()
	n.dataMu.Lock()
	hasPages := !n.cache.IsEmpty()
	n.dirty.AllowClean(wholeFile) // A write after the invalidation keeps its page dirty again.
	n.dataMu.Unlock()
	if hasPages {
		n.mappings.InvalidateAll(memmap.InvalidateOpts{})
	}
	n.mapsMu.Unlock()
	_ = n.writeBack(ctx) // As on Linux, only msync tells of a failure.
	n.dropClean(false)
}

// dropClean has the pages read again, unless some have been written to.
func (n *node) dropClean(onlyIfChanged bool) {
	n.mapsMu.Lock()
	defer n.mapsMu.Unlock()
	n.dataMu.Lock()
	drops := n.dirty.IsEmpty() && !n.cache.IsEmpty() && (!onlyIfChanged || n.asOf != n.known().Modified)
	if drops {
		n.cache.DropAll(n.memory) // Whoever maps them has references of its own.
		cached.remove(n)
	}
	if n.dataMu.Unlock(); drops {
		n.mappings.InvalidateAll(memmap.InvalidateOpts{})
	}
}

func (n *node) Translate(ctx context.Context, required, optional memmap.MappableRange, at hostarch.AccessType) (all []memmap.Translation, err error) {
	n.dataMu.Lock()
	defer n.dataMu.Unlock()
	if required.End > uint64(n.known().Size) {
		_ = n.refresh(ctx) // It may have grown.
	}
	size := uint64(n.known().Size)
	end, _ := hostarch.PageRoundUp(size)
	if required.Start >= end {
		return nil, &memmap.BusError{Err: io.EOF}
	}
	around := memmap.MappableRange{Start: required.Start, End: min(max(required.End, required.Start+calls.MaxData), end)}.Intersect(optional)
	if n.memory = pgalloc.MemoryFileFromContext(ctx); n.cache.IsEmpty() {
		n.asOf = n.known().Modified
	}
	allocation := pgalloc.AllocOpts{Kind: usage.PageCache, MemCgID: pgalloc.MemoryCgroupIDFromContext(ctx), Mode: pgalloc.AllocateAndWritePopulate, CopyOnWrite: true}
	filled, err := n.cache.Fill(ctx, required.Intersect(around), around, size, n.memory, allocation, n.readBlocks)
	cached.add(n, filled*uint64(hostarch.PageSize))
	if at.Write {
		around = required.Intersect(around) // Pages that were only read must not be written over another sandbox's.
		if err := n.reserve(ctx, around.Start, min(around.End, size)); err != nil {
			return nil, &memmap.BusError{Err: err}
		}
	}
	reached := required.Start
	for segment := n.cache.FindSegment(reached); segment.Ok() && reached < required.End; segment, _ = segment.NextNonEmpty() {
		part, access := segment.Range().Intersect(around), hostarch.ReadExecute
		if part.Length() == 0 {
			break
		} else if access.Write = at.Write; at.Write {
			n.dirty.KeepDirty(part)
		}
		all, reached = append(all, memmap.Translation{Source: part, File: n.memory, Offset: segment.FileRangeOf(part).Start, Perms: access}), part.End
	}
	if reached < required.End {
		return all, &memmap.BusError{Err: cmp.Or(err, io.EOF)}
	}
	return all, nil
}

func (n *node) readBlocks(ctx context.Context, to safemem.BlockSeq, offset uint64) (uint64, error) {
	into := to.Head().TakeFirst(calls.MaxData).ToSlice()
	reply, err := n.do(ctx, calls.Arguments{Op: calls.Read, Offset: int64(offset), Length: int64(len(into))}, nil, into)
	if err == nil && len(reply.Data) < len(into) {
		err = io.EOF
	}
	return uint64(len(reply.Data)), err
}

func (n *node) writeBack(ctx context.Context) error {
	n.dataMu.Lock()
	defer n.dataMu.Unlock()
	return n.writeBackLocked(ctx, wholeFile)
}

func (n *node) writeBackLocked(ctx context.Context, part memmap.MappableRange) error {
	return fsutil.SyncDirty(ctx, part, &n.cache, &n.dirty, uint64(n.known().Size), n.memory, func(ctx context.Context, from safemem.BlockSeq, offset uint64) (uint64, error) {
		data := from.Head().TakeFirst(calls.MaxData).ToSlice()
		_, err := n.do(ctx, calls.Arguments{Op: calls.Write, Offset: int64(offset)}, data, nil)
		return uint64(len(data)), err
	})
}

// writeThrough writes to the volume and to the mapped pages, and returns where.
func (n *node) writeThrough(ctx context.Context, op calls.Op, offset int64, data []byte) (int64, error) {
	n.dataMu.Lock()
	defer n.dataMu.Unlock()
	reply, err := n.do(ctx, calls.Arguments{Op: op, Offset: offset}, data, nil)
	if err != nil {
		return 0, err
	}
	written := memmap.MappableRange{Start: uint64(reply.Offset), End: uint64(reply.Offset) + uint64(len(data))}
	return reply.Offset, n.editPagesLocked(written, func(pages safemem.BlockSeq, offset uint64) (uint64, error) {
		return safemem.CopySeq(pages, safemem.BlockSeqOf(safemem.BlockFromSafeSlice(data[offset-written.Start:])))
	})
}

// editPagesLocked lends each part of a range that is in memory, with its offset in the file.
func (n *node) editPagesLocked(edited memmap.MappableRange, edit func(pages safemem.BlockSeq, offset uint64) (uint64, error)) error {
	for segment := n.cache.LowerBoundSegment(edited.Start); segment.Ok() && segment.Start() < edited.End; segment = segment.NextSegment() {
		part := segment.Range().Intersect(edited)
		pages, err := n.memory.MapInternal(segment.FileRangeOf(part), hostarch.Write)
		if err != nil {
			return err
		}
		if _, err := edit(pages, part.Start); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) truncatePages(size uint64) {
	end, _ := hostarch.PageRoundUp(size)
	beyond := memmap.MappableRange{Start: min(end, wholeFile.End), End: wholeFile.End}
	n.mapsMu.Lock()
	defer n.mapsMu.Unlock()
	n.mappings.Invalidate(beyond, memmap.InvalidateOpts{InvalidatePrivate: true})
	n.dataMu.Lock()
	defer n.dataMu.Unlock()
	n.cache.Truncate(size, n.memory)
	n.dirty.KeepClean(beyond)
}

// cached are the nodes that have pages. Those give way when memory runs short, so a file can be larger than that.
var cached = cachedNodes{nodes: make(map[*node]bool)}

type cachedNodes struct {
	mu    sync.Mutex
	nodes map[*node]bool
	// read counts bytes since the last eviction.
	read uint64
}

// Saving is held to keep evictions and the events of others out of a save.
var Saving sync.Mutex

func (c *cachedNodes) add(n *node, bytes uint64) {
	const worthEvicting, headroom = 8 << 20, 32 << 20
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes[n] = true
	if c.read += bytes; c.read < worthEvicting || n.memory.Excess(headroom) == 0 {
		return
	}
	c.read = 0
	go func(nodes []*node) { // A translation holds locks that an eviction needs.
		Saving.Lock()
		defer Saving.Unlock()
		for _, n := range nodes {
			n.dropClean(false)
		}
	}(slices.Collect(maps.Keys(c.nodes)))
}

func (c *cachedNodes) all() []*node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.nodes))
}

func (c *cachedNodes) remove(n *node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.nodes, n)
}

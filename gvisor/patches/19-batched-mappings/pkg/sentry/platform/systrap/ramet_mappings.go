package systrap

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// batchedSpace is the platform.AddressSpace of a subprocess. It gathers changes, and sends them in one round trip.
//
// A new mapping may wait, because a thread that misses it only faults. An unmapping never outlasts
// the operation that needs it: Unmap returns when it is done, and so does FinishUnmapping.
type batchedSpace struct {
	*subprocess
	family family
	isFork bool

	// hasCalls spares each handover the lock.
	hasCalls atomic.Bool

	// tableMu is held while the stub works, and precedes the subprocess's locks.
	tableMu sync.Mutex
	table   mappingTable
	calls   []hostCall
	// hasFailed makes the next mapping be sent at once, so that an error reaches whoever needs that page.
	hasFailed bool
}

// MapFile implements platform.AddressSpace.MapFile.
func (b *batchedSpace) MapFile(addr hostarch.Addr, f memmap.File, fr memmap.FileRange, at hostarch.AccessType, precommit bool) error {
	fd, err := f.DataFD(fr)
	if err != nil {
		return err
	}
	ar := hostarch.AddrRange{Start: addr, End: addr + hostarch.Addr(fr.Length())}
	wanted := mapping{AddrRange: ar, fd: int32(fd), prot: int32(at.Prot()), offset: fr.Start, populate: precommit}
	_, isMemory := f.(*pgalloc.MemoryFile)
	wanted.isDevice = !memmap.IsOrdinary(f)
	wanted.isImage = !wanted.isDevice && !isMemory && !at.Write

	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	if wanted.isDevice {
		return b.mapDeviceLocked(wanted)
	}
	if !precommit && !b.hasFailed {
		b.table.add(wanted)
		b.hasCalls.Store(b.table.hasCalls())
		return nil
	}
	if b.mapNowLocked(wanted) == nil {
		return nil
	}
	// The failure has emptied the stub, which helps if it had as many mappings as the host allows.
	return b.mapNowLocked(wanted)
}

func (b *batchedSpace) mapNowLocked(wanted mapping) error {
	b.table.remove(wanted.AddrRange)
	b.table.add(wanted)
	err := b.flushLocked()
	b.hasFailed = err != nil
	return err
}

// mapDeviceLocked sends its call alone, since a driver may refuse it, and then nothing else need be lost.
func (b *batchedSpace) mapDeviceLocked(wanted mapping) error {
	b.table.remove(wanted.AddrRange)
	_ = b.flushLocked() // The range is empty after a failure too.
	calls := []hostCall{wanted.call()}
	err := b.run(calls)
	if err == unix.ENOMEM { // The stub may have as many mappings as the host allows.
		b.emptyLocked()
		err = b.run(calls)
	}
	if err != nil {
		return err
	}
	b.table.mappings.ReplaceOrInsert(wanted)
	return nil
}

// Unmap implements platform.AddressSpace.Unmap.
func (b *batchedSpace) Unmap(addr hostarch.Addr, length uint64) {
	b.UnmapSoon(hostarch.AddrRange{Start: addr, End: addr + hostarch.Addr(length)})
	b.FinishUnmapping()
}

// UnmapSoon leaves the pages accessible until FinishUnmapping.
func (b *batchedSpace) UnmapSoon(ar hostarch.AddrRange) {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	b.table.remove(ar)
}

// FinishUnmapping returns once the stub has lost all that it should not have.
func (b *batchedSpace) FinishUnmapping() {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	if len(b.table.stale) > 0 {
		_ = b.flushLocked() // After a failure the stub has lost even more.
	}
}

// Populate saves the host's faults on what has just been mapped in ar.
func (b *batchedSpace) Populate(ar hostarch.AddrRange) {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	b.table.populate(ar)
}

// Postpone keeps the queued mappings back until the next change. A fault on one of them is such a change.
func (b *batchedSpace) Postpone() {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	b.hasCalls.Store(len(b.table.stale) > 0 || len(b.table.leftOver) > 0)
}

// flush sends the queued mappings, before a thread goes on in the guest.
func (b *batchedSpace) flush() {
	if !b.hasCalls.Load() {
		return
	}
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	_ = b.flushLocked() // The guest faults on what is missing, and gets the error then.
}

// flushLocked leaves the stub with all that the table has. After a failure, that is only its devices.
func (b *batchedSpace) flushLocked() error {
	defer b.hasCalls.Store(false)
	b.calls = b.table.takeCalls(b.calls[:0])
	err := b.run(b.calls)
	if err != nil {
		b.hasFailed = true
		b.emptyLocked()
	}
	return err
}

// emptyLocked spares only devices, whose drivers may free what is unmapped.
// It splits no other mapping, so the host's limit on their number cannot refuse it.
func (b *batchedSpace) emptyLocked() {
	err := b.run(b.table.dropAllButDevices())
	if err != nil && err != errDeadSubprocess {
		b.syscallThread.kill() // It must not go on with pages that are about to be freed.
	}
}

func (b *batchedSpace) run(calls []hostCall) error {
	return b.withAliveRLock(func() error {
		b.syscallThreadMu.Lock()
		defer b.syscallThreadMu.Unlock()
		return b.syscallThread.runAll(calls)
	})
}

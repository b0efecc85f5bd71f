package systrap

import (
	"github.com/google/btree"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostarch"
)

// mapping is a range of a host file at a guest's addresses.
type mapping struct {
	hostarch.AddrRange
	fd     int32
	prot   int32
	offset uint64
	// queued is set until the stub has been told of it.
	queued   bool
	populate bool
	// isImage is set if its pages never change, and its descriptor is never closed.
	isImage  bool
	isDevice bool
}

// within returns the part of m that lies in ar.
func (m mapping) within(ar hostarch.AddrRange) mapping {
	part := m.Intersect(ar)
	m.offset += uint64(part.Start - m.Start)
	m.AddrRange = part
	return m
}

// agreesWith reports whether both give the same access to the same pages, at any address that they share.
func (m mapping) agreesWith(other mapping) bool {
	return m.fd == other.fd && m.prot == other.prot && m.offset-uint64(m.Start) == other.offset-uint64(other.Start)
}

func (m mapping) call() hostCall {
	flags := unix.MAP_SHARED | unix.MAP_FIXED
	if m.populate {
		flags |= unix.MAP_POPULATE
	}
	args := [6]uint64{uint64(m.Start), uint64(m.Length()), uint64(m.prot), uint64(flags), uint64(m.fd), m.offset}
	return hostCall{sysno: unix.SYS_MMAP, args: args}
}

func unmapCall(ar hostarch.AddrRange) hostCall {
	return hostCall{sysno: unix.SYS_MUNMAP, args: [6]uint64{uint64(ar.Start), uint64(ar.Length())}}
}

// mappingTable knows what a stub process should have mapped, and which calls would bring it there.
// Whatever the stub has is in mappings and not queued, or in stale, or in leftOver.
type mappingTable struct {
	mappings *btree.BTreeG[mapping]
	// stale are the ranges in which the stub has something that it must lose.
	stale []hostarch.AddrRange
	// leftOver is what the stub has from its last process, until the first calls are taken.
	leftOver []mapping
	// changed are the ranges in which mappings may be queued.
	changed []hostarch.AddrRange
	// found is the buffer of overlapping.
	found []mapping
}

// freeNodes passes the nodes of one process's table on to the next.
var freeNodes = btree.NewFreeListG[mapping](btree.DefaultFreeListSize)

func newMappingTable() mappingTable {
	const degree = 8
	byEnd := func(a, b mapping) bool { return a.End < b.End }
	return mappingTable{mappings: btree.NewWithFreeListG(degree, byEnd, freeNodes)}
}

// overlapping returns a slice that is valid until the next call.
func (t *mappingTable) overlapping(ar hostarch.AddrRange) []mapping {
	t.found = t.found[:0]
	if ar.Length() == 0 {
		return nil
	}
	first := mapping{AddrRange: hostarch.AddrRange{End: ar.Start + 1}}
	t.mappings.AscendGreaterOrEqual(first, func(m mapping) bool {
		if m.Start >= ar.End {
			return false
		}
		t.found = append(t.found, m)
		return true
	})
	return t.found
}

// cut takes the part that lies in ar out of one mapping.
func (t *mappingTable) cut(m mapping, ar hostarch.AddrRange) {
	t.mappings.Delete(m)
	if m.Start < ar.Start {
		t.mappings.ReplaceOrInsert(m.within(hostarch.AddrRange{Start: m.Start, End: ar.Start}))
	}
	if m.End > ar.End {
		t.mappings.ReplaceOrInsert(m.within(hostarch.AddrRange{Start: ar.End, End: m.End}))
	}
}

func (t *mappingTable) remove(ar hostarch.AddrRange) {
	stubHasSome := false
	for _, m := range t.overlapping(ar) {
		t.cut(m, ar)
		stubHasSome = stubHasSome || !m.queued
	}
	if stubHasSome {
		t.stale = append(t.stale, ar)
	}
}

// add leaves alone what is mapped in the same way already, since mapping it again would drop its page tables.
func (t *mappingTable) add(wanted mapping) {
	wanted.queued = true
	next := wanted.Start
	for _, m := range t.overlapping(wanted.AddrRange) {
		if m.agreesWith(wanted) {
			t.queue(wanted, hostarch.AddrRange{Start: next, End: m.Start})
			next = m.End
			continue
		}
		t.cut(m, wanted.AddrRange)
		if !m.queued {
			t.stale = append(t.stale, m.Intersect(wanted.AddrRange))
		}
	}
	t.queue(wanted, hostarch.AddrRange{Start: next, End: wanted.End})
}

// queue inserts a part of a mapping, where the table has nothing.
func (t *mappingTable) queue(m mapping, part hostarch.AddrRange) {
	if part.Start < part.End {
		t.mappings.ReplaceOrInsert(m.within(part))
		t.changed = append(t.changed, part)
	}
}

// populate has the host fill the page tables of the queued mappings that lie wholly in ar.
func (t *mappingTable) populate(ar hostarch.AddrRange) {
	for _, m := range t.overlapping(ar) {
		if m.queued && ar.IsSupersetOf(m.AddrRange) {
			m.populate = true
			t.mappings.ReplaceOrInsert(m)
		}
	}
}

// isReplaced reports whether queued mappings cover all of ar, so that it needs no call of its own.
func (t *mappingTable) isReplaced(ar hostarch.AddrRange) bool {
	next := ar.Start
	for _, m := range t.overlapping(ar) {
		if m.Start > next || !m.queued {
			return false
		}
		next = m.End
	}
	return next >= ar.End
}

// takeCalls appends what the stub must do, and takes that as done.
func (t *mappingTable) takeCalls(calls []hostCall) []hostCall {
	t.settleLeftovers()
	for _, ar := range t.stale {
		if !t.isReplaced(ar) {
			calls = append(calls, unmapCall(ar))
		}
	}
	for _, ar := range t.changed {
		for _, m := range t.overlapping(ar) {
			if m.queued {
				calls = append(calls, m.call())
				m.queued = false
				t.mappings.ReplaceOrInsert(m)
			}
		}
	}
	t.stale = t.stale[:0]
	t.changed = t.changed[:0]
	return calls
}

func (t *mappingTable) hasCalls() bool {
	return len(t.stale) > 0 || len(t.changed) > 0 || len(t.leftOver) > 0
}

// dropAllButDevices returns calls that are right whatever the stub has. No calls may be left to take.
func (t *mappingTable) dropAllButDevices() (calls []hostCall) {
	next := hostarch.Addr(0)
	unmapUpTo := func(end hostarch.Addr) {
		if next < end {
			calls = append(calls, unmapCall(hostarch.AddrRange{Start: next, End: end}))
		}
	}
	for _, m := range t.overlapping(hostarch.AddrRange{End: hostarch.Addr(stubStart)}) {
		if !m.isDevice {
			t.mappings.Delete(m)
			continue
		}
		unmapUpTo(m.Start)
		next = m.End
	}
	unmapUpTo(hostarch.Addr(stubStart))
	t.found = nil // It has just grown to the size of the table.
	return calls
}

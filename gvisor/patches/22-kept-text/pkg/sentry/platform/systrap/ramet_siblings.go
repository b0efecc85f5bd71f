package systrap

import (
	"slices"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/platform"
)

// A family is a program and all its forks, which have its text at the same addresses.
// A fork leaves that text mapped in its stub, for the next fork of the family.
type family uint64

var lastFamily atomic.Uint64

// mostLeftOver bounds the mappings that a released stub keeps.
const mostLeftOver = 48

// leftovers are the read-only mappings of image files that a released stub still has, in ascending order.
type leftovers struct {
	of       family
	mappings []mapping
}

// newAddressSpace takes the stub that has most of what the new address space will need.
func (p *Systrap) newAddressSpace(opts platform.AddressSpaceOptions) (platform.AddressSpace, error) {
	b := &batchedSpace{table: newMappingTable()}
	if parent, isFork := opts.Parent.(*batchedSpace); isFork {
		b.family = parent.family
		b.isFork = true
	} else {
		b.family = family(lastFamily.Add(1))
	}
	globalPool.prefer(b.family)
	var err error
	b.subprocess, err = newSubprocess(globalPool.source.createStub, p.memoryFile, true /* seccompNotify */, opts.DisableSyscallPatching)
	if err != nil {
		return nil, err
	}
	b.table.leftOver = b.leftovers.mappings
	b.leftovers = leftovers{}
	b.hasCalls.Store(b.table.hasCalls())
	return b, nil
}

// prefer puts a stub of the family on top of the pool, or else an empty one. Any stub would be right.
func (p *subprocessPool) prefer(wanted family) {
	const mostSearched = 8
	p.mu.Lock()
	defer p.mu.Unlock()
	newest := p.available[max(len(p.available)-mostSearched, 0):]
	for _, candidate := range []family{wanted, 0} {
		for i, s := range slices.Backward(newest) {
			if s.leftovers.of == candidate {
				top := len(newest) - 1
				newest[i], newest[top] = newest[top], newest[i]
				return
			}
		}
	}
}

// Release implements platform.AddressSpace.Release.
func (b *batchedSpace) Release() {
	defer b.DecRef(b.release)
	if !b.alive() {
		return
	}
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	var kept []mapping
	if b.isFork {
		kept = b.table.imageMappings()
	}
	b.table.removeAllBut(kept)
	if b.flushLocked() == nil && len(kept) > 0 {
		b.leftovers = leftovers{of: b.family, mappings: kept}
	}
}

// imageMappings returns the first that the stub has of image files.
func (t *mappingTable) imageMappings() (found []mapping) {
	t.mappings.Ascend(func(m mapping) bool {
		if m.isImage && !m.queued {
			found = append(found, m)
		}
		return len(found) < mostLeftOver
	})
	return found
}

// removeAllBut takes mappings of the table, in ascending order. The table forgets those too.
func (t *mappingTable) removeAllBut(kept []mapping) {
	next := hostarch.Addr(0)
	for _, m := range kept {
		t.noteIfStale(hostarch.AddrRange{Start: next, End: m.Start})
		next = m.End
	}
	t.noteIfStale(hostarch.AddrRange{Start: next, End: hostarch.Addr(stubStart)})
	t.mappings.Clear(true /* addNodesToFreelist */)
}

func (t *mappingTable) noteIfStale(ar hostarch.AddrRange) {
	isSent := func(m mapping) bool { return !m.queued }
	if slices.ContainsFunc(t.overlapping(ar), isSent) {
		t.stale = append(t.stale, ar)
	}
}

// settleLeftovers keeps those that equal a queued mapping, and makes the others stale.
// It precedes the first calls, so the stub has nothing else.
func (t *mappingTable) settleLeftovers() {
	var unwanted hostarch.AddrRange
	for _, old := range t.leftOver {
		wanted, found := t.mappings.Get(old)
		if found && wanted.Start == old.Start && wanted.agreesWith(old) {
			wanted.queued = false
			t.mappings.ReplaceOrInsert(wanted)
			unwanted = hostarch.AddrRange{}
			continue
		}
		if unwanted.Length() == 0 {
			unwanted.Start = old.Start
			t.stale = append(t.stale, unwanted)
		}
		unwanted.End = old.End
		t.stale[len(t.stale)-1] = unwanted
	}
	t.leftOver = nil
}

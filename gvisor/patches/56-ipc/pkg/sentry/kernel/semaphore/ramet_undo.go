package semaphore

import (
	gocontext "context"
	"maps"
	"math"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/sync"
)

// These bound the sentry's heap. Beyond them, semop fails with ENOMEM.
const (
	maxAdjustmentsPerSet = 65536
	maxSetsPerProcess    = 1024
)

// adjustmentKey indexes Set.adjustments, which has what each process's exit will add
// to each semaphore. The pid is that of the root namespace.
func adjustmentKey(pid int32, semaphore uint16) uint64 {
	return uint64(pid)<<16 | uint64(semaphore)
}

func isUndone(op linux.Sembuf) bool { return op.SemFlg&linux.SEM_UNDO != 0 }

// adjust records how to undo all the operations with SEM_UNDO, or none of them. The caller holds s.mu.
func (s *Set) adjust(ops []linux.Sembuf, pid int32) error {
	if !slices.ContainsFunc(ops, isUndone) {
		return nil
	}
	changes := make(map[uint64]int)
	for _, op := range ops {
		if !isUndone(op) {
			continue
		}
		key := adjustmentKey(pid, op.SemNum)
		changes[key] -= int(op.SemOp)
		sum := int(s.adjustments[key]) + changes[key]
		if sum < math.MinInt16 || sum > math.MaxInt16 {
			return linuxerr.ERANGE
		}
		if s.adjustments[key] == 0 && len(s.adjustments) >= maxAdjustmentsPerSet {
			return linuxerr.ENOMEM
		}
	}
	if s.adjustments == nil {
		s.adjustments = make(map[uint64]int16)
	}
	for key, change := range changes {
		s.adjustments[key] += int16(change)
		if s.adjustments[key] == 0 {
			delete(s.adjustments, key)
		}
	}
	return nil
}

// forgetAdjustments is for a semaphore that is given a value. The caller holds s.mu.
func (s *Set) forgetAdjustments(semaphore int32) {
	maps.DeleteFunc(s.adjustments, func(key uint64, _ int16) bool { return uint16(key) == uint16(semaphore) })
}

// undo applies a process's adjustments. As in Linux, a value stops at its bounds.
func (s *Set) undo(pid int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dead {
		return // Its waiters have been woken, and are still in their lists.
	}
	for key, adjustment := range s.adjustments {
		if key != adjustmentKey(pid, uint16(key)) {
			continue
		}
		delete(s.adjustments, key)
		semaphore := &s.sems[uint16(key)]
		semaphore.value = int16(min(max(int(semaphore.value)+int(adjustment), 0), valueMax))
		semaphore.pid = pid
		semaphore.wakeWaiters()
	}
}

func (s *Set) isRemoved() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dead
}

// UndoList has the sets on which a process has used SEM_UNDO.
type UndoList struct {
	// mu is taken before a set's.
	mu   sync.Mutex
	pid  int32
	sets []*Set
}

// Prepare must come before the process tries any operations on a set.
func (u *UndoList) Prepare(set *Set, ops []linux.Sembuf, pid int32) error {
	if !slices.ContainsFunc(ops, isUndone) {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if slices.Contains(u.sets, set) {
		return nil
	}
	u.sets = slices.DeleteFunc(u.sets, (*Set).isRemoved)
	if len(u.sets) >= maxSetsPerProcess {
		return linuxerr.ENOMEM
	}
	u.pid = pid
	u.sets = append(u.sets, set)
	return nil
}

// Undo is called when the last thread of the process exits.
func (u *UndoList) Undo() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, set := range u.sets {
		set.undo(u.pid)
	}
	u.sets = nil
}

func init() { state.RegisterStruct((*UndoList)(nil)) }

func (*UndoList) StateTypeName() string { return "pkg/sentry/kernel/semaphore.UndoList" }

func (*UndoList) StateFields() []string { return []string{"pid", "sets"} }

func (u *UndoList) StateSave(sink state.Sink) {
	sink.Save(0, &u.pid)
	sink.Save(1, &u.sets)
}

func (u *UndoList) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &u.pid)
	source.Load(1, &u.sets)
}

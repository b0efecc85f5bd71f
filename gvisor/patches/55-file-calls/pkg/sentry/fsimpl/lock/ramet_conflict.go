package lock

import "gvisor.dev/gvisor/pkg/abi/linux"

// Conflict answers F_GETLK. It describes the whole of the first lock that is in the way,
// where TestRegion describes only one of the segments into which other locks have cut it.
func (l *Locks) Conflict(uid UniqueID, t LockType, r LockRange) linux.Flock {
	l.mu.Lock()
	defer l.mu.Unlock()
	segment, holder := l.firstConflict(uid, t, r)
	if holder == nil {
		return linux.Flock{Type: linux.F_UNLCK}
	}
	held := segment.Value()
	found := linux.Flock{Type: linux.F_WRLCK, PID: held.WriterInfo.PID}
	if held.Writer == nil {
		found = linux.Flock{Type: linux.F_RDLCK, PID: held.Readers[holder].PID}
	}
	whole := extent(segment, holder)
	found.Start = int64(whole.Start)
	if whole.End < LockEOF {
		found.Len = int64(whole.Length())
	}
	return found
}

// firstConflict returns a nil holder if uid could take the lock. The caller holds l.mu.
func (l *Locks) firstConflict(uid UniqueID, t LockType, r LockRange) (_ LockIterator, holder UniqueID) {
	for segment := l.lowerBoundSegment(r.Start); segment.Ok() && segment.Start() < r.End; segment = segment.NextSegment() {
		held := segment.Value()
		if held.Writer != nil && held.Writer != uid {
			return segment, held.Writer
		}
		if t == ReadLock {
			continue
		}
		for reader := range held.Readers {
			if reader != uid {
				return segment, reader
			}
		}
	}
	return LockIterator{}, nil
}

// extent joins the adjacent segments in which holder has the same type of lock as in segment.
func extent(segment LockIterator, holder UniqueID) LockRange {
	writer := segment.Value().Writer
	same := func(other LockIterator) bool {
		return other.Ok() && other.Value().Writer == writer && other.Value().isHeld(holder)
	}
	whole := segment.Range()
	for other := segment.PrevSegment(); same(other) && other.End() == whole.Start; other = other.PrevSegment() {
		whole.Start = other.Start()
	}
	for other := segment.NextSegment(); same(other) && other.Start() == whole.End; other = other.NextSegment() {
		whole.End = other.End()
	}
	return whole
}

package sandbox

import (
	"fmt"
	"sync"
	"time"

	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

const (
	// A sandbox that uses less than smallUse is hardly the cause of a shortage. It
	// gives way only in one that has lasted for shortageGrace.
	smallUse      = 32 << 20
	shortageGrace = 10 * time.Second
	// worseBy is how much a shortage must deepen, while one pause is being written, before the next begins.
	worseBy = 64 << 20
)

// memoryUse is what the running sandboxes use at one moment.
type memoryUse struct {
	bySandbox map[*instance]int64
	byProject fairshare.Holders
}

// measureMemory counts a shared layer in equal parts, so that many small forks cannot pass their cost on.
func measureMemory(all []*instance) memoryUse {
	holdings := make(map[*instance]Usage)
	holders := make(map[string]int64)
	for _, in := range all {
		holdings[in] = in.machine.MemoryInUse()
		for key := range holdings[in] {
			holders[key]++
		}
	}
	use := memoryUse{bySandbox: make(map[*instance]int64), byProject: make(fairshare.Holders)}
	for in, held := range holdings {
		for key, bytes := range held {
			use.bySandbox[in] += bytes / holders[key]
		}
		use.byProject[in.project] += use.bySandbox[in]
	}
	return use
}

// largest returns the largest of the sandboxes that are eligible, or nil.
func (u memoryUse) largest(eligible func(*instance) bool) (found *instance) {
	for in, bytes := range u.bySandbox {
		if eligible(in) && (found == nil || bytes > u.bySandbox[found]) {
			found = in
		}
	}
	return found
}

// memoryRelief takes memory back from the project that uses the most, by pausing its largest sandbox.
// A pause takes time, so it runs beside the monitor, which is the only caller of these methods.
type memoryRelief struct {
	*Manager
	shortSince time.Time
	// spareUntil limits how often the sandboxes are measured to no effect.
	spareUntil time.Time
	// last and leftThen are as of the last choice.
	last     memoryUse
	leftThen int64

	mu      sync.Mutex
	pausing map[*instance]bool
	// failedAt is when a sandbox could not be paused for a project that waits.
	failedAt map[*instance]time.Time
}

func newMemoryRelief(m *Manager) *memoryRelief {
	return &memoryRelief{Manager: m, pausing: make(map[*instance]bool), failedAt: make(map[*instance]time.Time)}
}

// relieve acts on one measurement of the memory that is left.
func (r *memoryRelief) relieve(left int64) {
	if left >= 0 {
		r.shortSince = time.Time{}
	} else if r.shortSince.IsZero() {
		r.shortSince = time.Now()
	}
	r.mu.Lock()
	busy := len(r.pausing) > 0
	r.mu.Unlock()
	switch {
	case busy:
		if left < min(0, r.leftThen-worseBy) {
			r.stopGrowth(left)
		}
	case time.Now().Before(r.spareUntil):
	case left < 0:
		r.endShortage()
	case left < startReserve:
		r.makeRoom()
	}
}

// measure first waits for what is being freed, which may be enough. On a busy host something always is, so not for long.
func (r *memoryRelief) measure(enough int64) {
	const patience = 10
	for range patience {
		if r.machines.pending.Load() > 0 && r.config.Host.MemoryLeft() < enough {
			time.Sleep(minMeasureInterval)
		}
	}
	began := time.Now()
	r.last = measureMemory(r.instances())
	r.leftThen = r.config.Host.MemoryLeft()
	r.spareUntil = time.Now().Add(4 * time.Since(began))
}

// endShortage takes from nobody if all together could not cover the shortage.
func (r *memoryRelief) endShortage() {
	r.measure(0)
	if r.leftThen >= 0 || r.last.byProject.Total() < -r.leftThen {
		return
	}
	project := r.last.byProject.Largest()
	in := r.last.largest(func(in *instance) bool { return in.project == project })
	if in == nil || (r.last.bySandbox[in] < smallUse && time.Since(r.shortSince) < shortageGrace) {
		return
	}
	r.evict(in)
}

// stopGrowth is for a shortage that deepens while a pause is being written. A sandbox that
// grows in another project than the largest is spared until the kernel's own limit comes near.
func (r *memoryRelief) stopGrowth(left int64) {
	before := r.last
	r.last = measureMemory(r.instances())
	r.leftThen = left
	urgent := left < -max(int64(r.config.Limits.MemoryMiB)<<20/8, 256<<20)
	project := r.last.byProject.Largest()
	r.mu.Lock()
	in := r.last.largest(func(in *instance) bool {
		grows := r.last.bySandbox[in] > before.bySandbox[in]+1<<20
		return grows && !r.pausing[in] && (in.project == project || urgent)
	})
	r.mu.Unlock()
	if in != nil {
		r.evict(in)
	}
}

// evict frees a sandbox's memory, and loses as little as it can.
func (r *memoryRelief) evict(in *instance) {
	mib := r.last.bySandbox[in] >> 20
	why := fmt.Sprintf("the host ran short of memory, and this sandbox used %d MiB of its project's %d MiB; pause or delete what the project does not need",
		mib, r.last.byProject[in.project]>>20)
	r.inTurn(in, 0, func() {
		if in.record.Template != BuildLabel && (r.moveLocked(in, why) || r.pauseToRelieve(in, MemoryPressure, why) == nil) {
			return
		}
		r.config.Log.Warn("the host is short of memory, and its largest user cannot be paused, so it is ended", "id", in.record.ID, "mib", mib)
		r.endToRelieve(in, MemoryPressure, why)
	})
}

// makeRoom pauses a sandbox of a project that is over its share, for one that is under it and cannot start one. It loses nothing.
func (r *memoryRelief) makeRoom() {
	waiting := append(r.admission.waitingProjects(), r.unplaced.projects()...)
	if len(waiting) == 0 {
		return
	}
	r.measure(startReserve)
	for _, project := range waiting {
		yields := r.last.byProject.YieldsTo(project)
		in := r.last.largest(func(in *instance) bool { return in.project == yields && r.canPause(in) })
		if in == nil {
			continue
		}
		why := fmt.Sprintf("the host ran short of memory, another project waited for some, and this one used more than its share: %d MiB", r.last.byProject[yields]>>20)
		r.inTurn(in, startReserve, func() {
			if !r.moveLocked(in, why) && r.pauseLocked(in, false, MemoryPressure, why) != nil {
				r.noteFailure(in)
			}
		})
		return
	}
}

// canPause reports whether a pause may keep all of a sandbox.
func (r *memoryRelief) canPause(in *instance) bool {
	r.Manager.mu.Lock()
	unfit := in.record.GPUs > 0 || in.record.Template == BuildLabel
	r.Manager.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	return !unfit && time.Since(r.failedAt[in]) > shortageGrace
}

func (r *memoryRelief) noteFailure(in *instance) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for earlier, at := range r.failedAt {
		if time.Since(at) > shortageGrace {
			delete(r.failedAt, earlier)
		}
	}
	r.failedAt[in] = time.Now()
}

// inTurn runs act in the background with the sandbox's turn, unless there is enough memory by then.
func (r *memoryRelief) inTurn(in *instance, enough int64, act func()) {
	r.spareUntil = time.Time{}
	r.mu.Lock()
	r.pausing[in] = true
	r.mu.Unlock()
	r.tasks.Go(func() {
		in.turn.Lock()
		if in.record.State == Running && r.config.Host.MemoryLeft() < enough {
			act()
		}
		in.turn.Unlock()
		r.mu.Lock()
		delete(r.pausing, in)
		r.mu.Unlock()
		r.requestMeasurement()
	})
}

// pauseToRelieve needs the sandbox's turn. If its memory cannot be kept, it keeps the files, which are on the
// disk already. The sandbox has then lost its programs, and its next user is told so.
func (m *Manager) pauseToRelieve(in *instance, cause Reason, why string) error {
	if in.record.GPUs == 0 {
		err := m.pauseLocked(in, false, cause, why)
		if !errdefs.Is(err, errdefs.NoSpace) {
			return err
		}
	}
	return m.pauseLocked(in, true, cause, "its files are kept, but its programs have ended, since its memory could not be stored: "+why)
}

// endToRelieve needs the sandbox's turn.
func (m *Manager) endToRelieve(in *instance, reason Reason, why string) {
	m.takeReading(in, true)
	m.machines.destroy(in.machine)   // First, since the record needs disk too, and before the next is judged.
	_ = m.endLocked(in, reason, why) // It has been logged.
}

// isSetAside reports whether it is paused only for a shortage. It is then not kept for good.
func (r *Record) isSetAside() bool {
	return r.State == Paused && r.Cause.isShortage() && !r.IsPersistent() && !r.Deadline.IsZero()
}

// endOfLife is when one that is set aside is deleted. A command may have been holding
// its deadline off, so unless a caller has set that, its user has an hour to come back.
func (r *Record) endOfLife() time.Time {
	end := r.Deadline
	if hour := r.PausedAt.Add(time.Hour); hour.After(end) && hour.Before(r.HoldUntil) {
		end = hour
	}
	if asked := r.PausedAt.Add(r.Idle.DeletePausedAfter); r.Idle.DeletePausedAfter > 0 && asked.Before(end) {
		end = asked
	}
	return end
}

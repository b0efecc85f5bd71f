package monitor

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
)

const (
	// A sandbox that uses less than smallUse is hardly the cause of a shortage.
	// It gives way only in one that has lasted for shortageGrace.
	smallUse      = 32 << 20
	shortageGrace = 10 * time.Second
	// worseBy is how much a shortage must deepen, while one pause is being written, before the next begins.
	worseBy = 64 << 20
)

// memoryUse is what the running sandboxes use at one moment.
type memoryUse struct {
	bySandbox map[*instance.Instance]int64
	byProject fairshare.Holders
}

// measureMemory counts a shared layer in equal parts, so that many small forks cannot pass their cost on.
func measureMemory(all []*instance.Instance) memoryUse {
	held := make(map[*instance.Instance]sandbox.Usage)
	holders := make(map[string]int64)
	for _, in := range all {
		held[in] = in.Machine().MemoryInUse()
		for key := range held[in] {
			holders[key]++
		}
	}
	use := memoryUse{bySandbox: make(map[*instance.Instance]int64), byProject: make(fairshare.Holders)}
	for in, layers := range held {
		for key, bytes := range layers {
			use.bySandbox[in] += bytes / holders[key]
		}
		use.byProject[in.Project()] += use.bySandbox[in]
	}
	return use
}

// largest returns the largest of the sandboxes that are eligible, or nil.
func (u memoryUse) largest(isEligible func(*instance.Instance) bool) (found *instance.Instance) {
	for in, bytes := range u.bySandbox {
		if isEligible(in) && (found == nil || bytes > u.bySandbox[found]) {
			found = in
		}
	}
	return found
}

// memoryRelief takes memory back from the project that uses the most, by pausing its largest sandbox.
// Only the monitor's goroutine chooses. A pause takes time, so it runs in the background.
type memoryRelief struct {
	Config
	shortSince time.Time
	// restUntil limits how often the sandboxes are measured to no effect.
	restUntil time.Time
	// use and left are as of the last choice.
	use  memoryUse
	left int64

	mu      sync.Mutex
	pausing map[*instance.Instance]bool
	// failedAt is when a sandbox could not be paused for a project that waits.
	failedAt map[*instance.Instance]time.Time
}

func newMemoryRelief(config Config) *memoryRelief {
	return &memoryRelief{Config: config, pausing: make(map[*instance.Instance]bool), failedAt: make(map[*instance.Instance]time.Time)}
}

// relieve acts on one measurement of the memory that is left.
func (r *memoryRelief) relieve(left int64) {
	if left >= 0 {
		r.shortSince = time.Time{}
	} else if r.shortSince.IsZero() {
		r.shortSince = time.Now()
	}
	pausing := r.beingPaused()
	switch {
	case len(pausing) > 0:
		if left < min(0, r.left-worseBy) {
			r.stopGrowth(left, pausing)
		}
	case time.Now().Before(r.restUntil):
	case left < 0:
		r.endShortage()
	case left < sandbox.StartReserve:
		r.makeRoom()
	}
}

func (r *memoryRelief) beingPaused() map[*instance.Instance]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.pausing)
}

// measure first waits for what is being freed, which may be enough. On a busy host something always is, so it does not wait long.
func (r *memoryRelief) measure(enough int64) {
	const maxWaits = 10
	for range maxWaits {
		if r.Machines.AreDying() && r.Host.MemoryLeft() < enough {
			time.Sleep(minInterval)
		}
	}
	began := time.Now()
	r.use = measureMemory(r.Sandboxes.Instances())
	r.left = r.Host.MemoryLeft()
	r.restUntil = time.Now().Add(4 * time.Since(began))
}

// endShortage takes from nobody if all together could not cover the shortage.
func (r *memoryRelief) endShortage() {
	r.measure(0)
	if r.left >= 0 || r.use.byProject.Total() < -r.left {
		return
	}
	project := r.use.byProject.Largest()
	victim := r.use.largest(func(in *instance.Instance) bool { return in.Project() == project })
	if victim == nil {
		return
	}
	if r.use.bySandbox[victim] < smallUse && time.Since(r.shortSince) < shortageGrace {
		return
	}
	r.evict(victim)
}

// stopGrowth is for a shortage that deepens while a pause is being written. A sandbox that
// grows in another project than the largest is spared until the kernel's own limit comes near.
func (r *memoryRelief) stopGrowth(left int64, pausing map[*instance.Instance]bool) {
	before := r.use
	r.use = measureMemory(r.Sandboxes.Instances())
	r.left = left
	isUrgent := left < -max(int64(r.Limits.MemoryMiB)<<20/8, 256<<20)
	project := r.use.byProject.Largest()
	victim := r.use.largest(func(in *instance.Instance) bool {
		grows := r.use.bySandbox[in] > before.bySandbox[in]+1<<20
		return grows && !pausing[in] && (in.Project() == project || isUrgent)
	})
	if victim != nil {
		r.evict(victim)
	}
}

// evict frees a sandbox's memory, and loses as little as it can.
func (r *memoryRelief) evict(in *instance.Instance) {
	mib := r.use.bySandbox[in] >> 20
	why := fmt.Sprintf("the host ran short of memory, and this sandbox used %d MiB of its project's %d MiB; pause or delete what the project does not need",
		mib, r.use.byProject[in.Project()]>>20)
	r.actInBackground(in, 0, func() {
		record := in.Record()
		if !record.IsBuildStep() && r.migrateOrPause(in, why) {
			return
		}
		r.Log.Warn("the host is short of memory, and its largest user cannot be paused, so it is ended", "id", record.ID, "mib", mib)
		r.Lifecycle.DestroyLocked(in, sandbox.MemoryPressure, why)
	})
}

func (r *memoryRelief) migrateOrPause(in *instance.Instance, why string) (succeeded bool) {
	if r.Cluster.TryMigrateLocked(in, why) {
		return true
	}
	return pauseKeepingMost(r.Lifecycle, in, sandbox.MemoryPressure, why) == nil
}

// makeRoom pauses a sandbox of a project that is over its share, for a project that is under its share and cannot start one. It loses nothing.
func (r *memoryRelief) makeRoom() {
	waiting := r.Admission.WaitingProjects()
	if len(waiting) == 0 {
		return
	}
	r.measure(sandbox.StartReserve)
	for _, project := range waiting {
		yielding := r.use.byProject.YieldsTo(project)
		victim := r.use.largest(func(in *instance.Instance) bool { return in.Project() == yielding && r.canPauseWhole(in) })
		if victim != nil {
			r.yield(victim)
			return
		}
	}
}

func (r *memoryRelief) yield(in *instance.Instance) {
	why := fmt.Sprintf("the host ran short of memory, another project waited for some, and this one used more than its share: %d MiB", r.use.byProject[in.Project()]>>20)
	r.actInBackground(in, sandbox.StartReserve, func() {
		if r.Cluster.TryMigrateLocked(in, why) {
			return
		}
		if _, err := r.Lifecycle.PauseLocked(in, sandbox.PauseOptions{Cause: sandbox.MemoryPressure, Notice: why}); err != nil {
			r.noteFailure(in)
		}
	})
}

func (r *memoryRelief) canPauseWhole(in *instance.Instance) bool {
	record := in.Record()
	if record.GPUs > 0 || record.IsBuildStep() {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.failedAt[in]) > shortageGrace
}

func (r *memoryRelief) noteFailure(in *instance.Instance) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.failedAt, func(_ *instance.Instance, at time.Time) bool { return time.Since(at) > shortageGrace })
	r.failedAt[in] = time.Now()
}

// actInBackground runs act with the sandbox's lock, unless there is enough memory by then.
func (r *memoryRelief) actInBackground(in *instance.Instance, enough int64, act func()) {
	r.restUntil = time.Time{}
	r.mu.Lock()
	r.pausing[in] = true
	r.mu.Unlock()
	r.Tasks.Go(func() {
		defer r.finishPause(in)
		unlock, isRunning := in.Lock()
		if !isRunning {
			return
		}
		defer unlock()
		if r.Host.MemoryLeft() < enough {
			act()
		}
	})
}

func (r *memoryRelief) finishPause(in *instance.Instance) {
	r.mu.Lock()
	delete(r.pausing, in)
	r.mu.Unlock()
	r.Admission.MeasurementWanted.Send()
}

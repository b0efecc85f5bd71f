package sandbox

import (
	"cmp"
	"fmt"
	"time"
)

const (
	// A sandbox that uses less than smallUse is hardly the cause of a shortage. It
	// is ended only for one that has lasted for shortageGrace.
	smallUse      = 32 << 20
	shortageGrace = 10 * time.Second
)

// resource is something of which the host can run short.
type resource struct {
	name   string
	reason Reason
	left   func() int64
	used   func(Machine) Holdings

	shortSince time.Time
	// spareUntil limits how often a shortage that nobody is ended for is looked into.
	spareUntil time.Time
}

// largestUser returns the sandbox that uses the most in the project that does,
// so that many small forks cannot pass their cost on. A shared layer counts in equal parts.
func (m *monitor) largestUser(r *resource) (largest *instance, most, total int64) {
	holdings, holders := make(map[*instance]Holdings), make(map[string]int64)
	for _, in := range m.instances() {
		holdings[in] = r.used(in.machine)
		for key := range holdings[in] {
			holders[key]++
		}
	}
	used, byProject := make(map[*instance]int64), make(map[string]int64)
	for in, held := range holdings {
		for key, bytes := range held {
			used[in] += bytes / holders[key]
		}
		byProject[in.project] += used[in]
		total += used[in]
	}
	for in := range holdings {
		if largest == nil || cmp.Or(cmp.Compare(byProject[in.project], byProject[largest.project]), cmp.Compare(used[in], most)) > 0 {
			largest, most = in, used[in]
		}
	}
	return largest, most, total
}

// relieve ends the largest user, which frees the most at the cost of the fewest.
// It ends none if ending them all would not be enough.
func (m *monitor) relieve(r *resource, left int64) {
	if left >= 0 {
		r.shortSince = time.Time{}
		return
	}
	if r.shortSince.IsZero() {
		r.shortSince = time.Now()
	}
	if time.Now().Before(r.spareUntil) {
		return
	}
	// What is being freed may be enough, but on a busy host something always is.
	const patience = 10
	for range patience {
		if m.machines.pending.Load() > 0 && r.left() < 0 {
			time.Sleep(minMeasureInterval)
		}
	}
	began := time.Now()
	largest, most, total := m.largestUser(r)
	if missing := -r.left(); missing <= 0 || total < missing || (most < smallUse && time.Since(r.shortSince) < shortageGrace) {
		r.spareUntil = time.Now().Add(4 * time.Since(began))
		return
	}
	largest.turn.Lock()
	defer largest.turn.Unlock()
	if largest.record.State != Running || r.left() >= 0 { // The wait may have been long.
		return
	}
	detail := fmt.Sprintf("the host ran short of %s, and this sandbox used the most in the project that used the most: %d MiB", r.name, most>>20)
	if r.reason == MemoryPressure && m.moveLocked(largest, detail) {
		return
	} else if r.reason == MemoryPressure && largest.record.Persistent && m.pauseLocked(largest, false, MemoryPressure, detail) == nil {
		return
	}
	m.config.Log.Warn("the host is short of "+r.name+", so its largest user is ended", "id", largest.record.ID, "mib", most>>20)
	m.takeReading(largest, true)
	m.machines.destroy(largest.machine)        // First, since the record needs disk too, and before the next is judged.
	_ = m.endLocked(largest, r.reason, detail) // It has been logged.
}

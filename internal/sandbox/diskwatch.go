package sandbox

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// A machine is paused once it has written mostOverrun below its floor, and was seen to do so mostSightings times.
// One sighting proves nothing: there may have been room for a moment between two looks.
const (
	mostOverrun   = 32 << 20
	mostSightings = 3
)

// diskWatch holds the running sandboxes to their projects' shares of the disk. It tells each machine the
// free space to leave, below which its writes fail. One that does not heed that is paused: a microVM, whose
// file system would not survive a failed write, or a sentry that is old or compromised.
type diskWatch struct {
	*Manager
	mu sync.Mutex
	// floors has what each machine was last told.
	floors map[*instance]*toldFloor
	// overruns belongs to run. It has the sandboxes of the projects that have no room.
	overruns map[*instance]overrun
}

type toldFloor struct {
	bytes   int64
	telling bool
}

func newDiskWatch(m *Manager) *diskWatch {
	return &diskWatch{Manager: m, floors: make(map[*instance]*toldFloor)}
}

func (w *diskWatch) run() {
	const minInterval = 100 * time.Millisecond
	for {
		w.look()
		untilFull := time.Duration(float64(w.config.Host.DiskLeft()) / fillRate * float64(time.Second))
		select {
		case <-time.After(min(max(untilFull, minInterval), maxMeasureInterval)):
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *diskWatch) look() {
	byProject := make(map[string][]*instance)
	for _, in := range w.instances() {
		byProject[in.project] = append(byProject[in.project], in)
	}
	overruns := make(map[*instance]overrun)
	for project, running := range byProject {
		use := w.config.Disk.Use(project)
		for _, in := range running {
			told := w.tell(in, use.Floor())
			if use.Free < min(told, use.Floor()) {
				overruns[in] = w.checkOverrun(in, use.Free)
			}
		}
	}
	w.overruns = overruns
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.floors, func(in *instance, _ *toldFloor) bool { return in.hasRetired() })
}

func (in *instance) hasRetired() bool {
	select {
	case <-in.ended:
		return true
	default:
		return false
	}
}

// add tells a new machine its floor, and does not keep the caller waiting.
func (w *diskWatch) add(in *instance) {
	w.tasks.Go(func() { w.tell(in, w.config.Disk.Use(in.project).Floor()) })
}

// tell returns the floor that the machine has until it has answered.
// It leaves one alone that has nearly the new floor, so an idle one is seldom woken.
func (w *diskWatch) tell(in *instance, floor int64) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	told := w.floors[in]
	if told == nil {
		told = &toldFloor{bytes: floor}
		w.floors[in] = told
	} else if told.telling || max(floor-told.bytes, told.bytes-floor) <= told.bytes/32 {
		return told.bytes
	}
	told.telling = true
	w.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(w.ctx, w.machines.startTimeout())
		defer cancel()
		_ = in.machine.LimitDisk(ctx, floor) // One that has not taken it is found by its overrun.
		w.mu.Lock()
		defer w.mu.Unlock()
		*told = toldFloor{bytes: floor}
	})
	return told.bytes
}

// overrun is what a machine has written since the host's free space fell below its floor.
type overrun struct {
	// files and free are as of the last look.
	files Usage
	free  int64

	bytes     int64
	sightings int
}

// with adds the growth since the last look, as far as the host has lost that. It passes over a time in which the
// machine has got another file: it has then been saved, which copies layers, or a snapshot of it has been deleted.
func (o overrun) with(files Usage, free int64) overrun {
	next := overrun{files: files, free: free, bytes: o.bytes, sightings: o.sightings}
	var growth int64
	for key, bytes := range files {
		before, known := o.files[key]
		if !known {
			return next
		}
		growth += bytes - before
	}
	if taken := min(growth, o.free-free); taken >= 1<<20 { // Less is a sentry's own records.
		next.bytes += taken
		next.sightings++
	}
	return next
}

func (o overrun) isTooMuch() bool { return o.bytes >= mostOverrun && o.sightings >= mostSightings }

func (w *diskWatch) checkOverrun(in *instance, free int64) overrun {
	last, known := w.overruns[in]
	// Measuring takes time, and a project can stay without room for days.
	if known && max(free-last.free, last.free-free) < mostOverrun/8 {
		return last
	}
	if !in.turn.TryLock() { // It may be in a save.
		return last
	}
	current := last.with(in.machine.DiskInUse(), free)
	if !current.isTooMuch() || in.record.State != Running {
		in.turn.Unlock()
		return current
	}
	w.tasks.Go(func() {
		defer in.turn.Unlock()
		w.stopWriter(in)
	})
	return overrun{}
}

// stopWriter needs the sandbox's turn. It ends only a build, which nobody could resume, and a machine that fails to save.
func (w *diskWatch) stopWriter(in *instance) {
	why := fmt.Sprintf("it went on writing, and %v", w.config.Disk.Refusal(in.project, "more"))
	if in.record.Template != BuildLabel {
		err := w.pauseToRelieve(in, DiskPressure, why)
		if err == nil || errdefs.Is(err, errdefs.NoSpace) || w.isShaken() {
			return
		}
	}
	w.config.Log.Warn("a sandbox writes beyond its project's share of the disk, and cannot be paused, so it is ended", "id", in.record.ID)
	w.endToRelieve(in, DiskPressure, why)
}

package monitor

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

const (
	// A machine is paused once it has written maxOverrun below its floor, and was seen to do so maxSightings times.
	// One sighting proves nothing, since there may have been room for a moment between two looks.
	maxOverrun      = 32 << 20
	maxSightings    = 3
	minDiskInterval = 100 * time.Millisecond
)

// diskWatch holds the running sandboxes to their projects' shares of the disk. It tells each machine the
// free space to leave, below which its writes fail. A machine that does not heed that is paused: a microVM,
// whose file system would not survive a failed write, or a sentry that is old or compromised.
type diskWatch struct {
	Config
	// overruns belongs to run. It has the sandboxes of the projects that have no room.
	overruns map[*instance.Instance]overrun

	mu sync.Mutex
	// floors has what each machine was last told.
	floors map[*instance.Instance]*toldFloor
}

type toldFloor struct {
	bytes int64
	// inProgress is set while the machine is being told another.
	inProgress bool
}

func newDiskWatch(config Config) *diskWatch {
	return &diskWatch{Config: config, floors: make(map[*instance.Instance]*toldFloor)}
}

// heldBy measures a project's running sandboxes, its booted templates and its snapshots of all kinds on this host.
func (w *diskWatch) heldBy(project string) (int64, error) {
	// Data goes from running sandboxes to snapshots, so in this order none is missed.
	files := w.Pools.DiskInUse(project)
	var pinned []string
	for _, in := range w.Sandboxes.Instances() {
		if in.Project() != project {
			continue
		}
		maps.Copy(files, in.Machine().DiskInUse())
		if name := in.PinnedForkPoint(); name != "" {
			pinned = append(pinned, name)
		}
	}
	stored, err := w.Checkpoints.DiskInUse(project, pinned)
	if err != nil {
		return 0, err
	}
	maps.Copy(files, stored)
	return files.Total(), nil
}

func (w *diskWatch) run() {
	for {
		w.look()
		interval := min(max(timeToFill(w.Host.DiskLeft()), minDiskInterval), maxInterval)
		if tasks.Sleep(w.Tasks.Context(), interval) != nil {
			return
		}
	}
}

func (w *diskWatch) look() {
	byProject := make(map[string][]*instance.Instance)
	for _, in := range w.Sandboxes.Instances() {
		byProject[in.Project()] = append(byProject[in.Project()], in)
	}
	overruns := make(map[*instance.Instance]overrun)
	for project, running := range byProject {
		use := w.Disk.Use(project)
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
	maps.DeleteFunc(w.floors, func(in *instance.Instance, _ *toldFloor) bool { return in.HasEnded() })
}

// add tells a new machine its floor, and does not keep the caller waiting.
func (w *diskWatch) add(in *instance.Instance) {
	w.Tasks.Go(func() {
		<-in.Connected() // At a start of the server, the project's other machines are counted by then.
		w.tell(in, w.Disk.Use(in.Project()).Floor())
	})
}

// tell returns the floor that the machine has until it has answered.
// It leaves a machine alone that has nearly the new floor, so an idle one is seldom woken.
func (w *diskWatch) tell(in *instance.Instance, floor int64) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	told := w.floors[in]
	if told == nil {
		told = &toldFloor{bytes: floor}
		w.floors[in] = told
	} else if told.inProgress || distance(floor, told.bytes) <= told.bytes/32 {
		return told.bytes
	}
	told.inProgress = true
	w.Tasks.Go(func() {
		ctx, cancel := context.WithTimeout(w.Tasks.Context(), w.Timeouts.Start())
		defer cancel()
		_ = in.Machine().LimitDisk(ctx, floor) // A machine that has not taken it is found by its overrun.
		w.mu.Lock()
		defer w.mu.Unlock()
		*told = toldFloor{bytes: floor}
	})
	return told.bytes
}

func distance(a, b int64) int64 {
	return max(a-b, b-a)
}

func (w *diskWatch) checkOverrun(in *instance.Instance, free int64) overrun {
	last, known := w.overruns[in]
	// Measuring takes time, and a project can stay without room for days.
	if known && distance(free, last.free) < maxOverrun/8 {
		return last
	}
	unlock, locked := in.TryLock()
	if !locked { // It may be in a save.
		return last
	}
	current := last.with(in.Machine().DiskInUse(), free)
	if !current.isTooMuch() {
		unlock()
		return current
	}
	w.Tasks.Go(func() {
		defer unlock()
		w.stopWriter(in)
	})
	return overrun{}
}

// stopWriter needs the sandbox's lock. It ends only a build, which nobody could resume, and a machine that fails to save.
func (w *diskWatch) stopWriter(in *instance.Instance) {
	record := in.Record()
	why := fmt.Sprintf("it went on writing, and %v", w.Disk.Refusal(record.Project, "more"))
	if !record.IsBuildStep() {
		err := pauseKeepingMost(w.Lifecycle, in, sandbox.DiskPressure, why)
		if err == nil || errdefs.Is(err, errdefs.NoSpace) || w.Cluster.LeaseInDoubt() {
			return
		}
	}
	w.Log.Warn("a sandbox writes beyond its project's share of the disk, and cannot be paused, so it is ended", "id", record.ID)
	w.Lifecycle.DestroyLocked(in, sandbox.DiskPressure, why)
}

// overrun is what a machine has written since the host's free space fell below its floor.
type overrun struct {
	// files and free are as of the last look.
	files sandbox.Usage
	free  int64

	bytes     int64
	sightings int
}

// with adds the growth since the last look, as far as the host has lost that. It passes over a time in which the
// machine has got another file: it has then been saved, which copies layers, or a snapshot of it has been deleted.
func (o overrun) with(files sandbox.Usage, free int64) overrun {
	next := overrun{files: files, free: free, bytes: o.bytes, sightings: o.sightings}
	var growth int64
	for key, bytes := range files {
		before, known := o.files[key]
		if !known {
			return next
		}
		growth += bytes - before
	}
	taken := min(growth, o.free-free)
	if taken >= 1<<20 { // Less is a sentry's own records.
		next.bytes += taken
		next.sightings++
	}
	return next
}

func (o overrun) isTooMuch() bool {
	return o.bytes >= maxOverrun && o.sightings >= maxSightings
}

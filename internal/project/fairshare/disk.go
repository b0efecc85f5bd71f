package fairshare

import (
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// storeMargin is the last part of a project's room. It is kept from stored data,
// so that the project's running sandboxes can still write and pause.
const storeMargin = 128 << 20

// Measure returns how much of the disk one kind of a project's data takes, including what is still being written.
type Measure func(project string) (int64, error)

// Disk applies the package's rule to the host's disk.
//
// Measuring a project takes time, and asking what is free takes none. So it remembers
// each project's floor, which the project's own writes do not change.
type Disk struct {
	free func() int64

	mu       sync.Mutex
	measures []Measure
	projects map[string]*measurement
}

// measurement is the latest measurement of one project.
type measurement struct {
	mu  sync.Mutex
	use Use
	at  time.Time
}

// NewDisk takes a function that says how much all projects together may still take.
func NewDisk(free func() int64) *Disk {
	return &Disk{free: free, projects: make(map[string]*measurement)}
}

// Count adds a kind of data. Its measure must take no lock that is held while room is asked for.
func (d *Disk) Count(measure Measure) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.measures = append(d.measures, measure)
	clear(d.projects)
}

// Use returns what is free now. What the project holds is estimated from its last measurement.
func (d *Disk) Use(project string) Use {
	d.mu.Lock()
	measures := d.measures
	last := d.projects[project]
	if last == nil {
		last = new(measurement)
		d.projects[project] = last
	}
	d.mu.Unlock()

	last.mu.Lock()
	defer last.mu.Unlock()
	free := d.free()
	if last.isStale(free) {
		held, err := measureAll(measures, project)
		free = d.free()
		if err == nil { // After a failure, the last measurement is the best that there is.
			last.use = Use{Held: held, Free: free}
			last.at = time.Now()
		}
	}
	return Use{Held: max(0, last.use.Held+last.use.Free-free), Free: free}
}

func measureAll(measures []Measure, project string) (total int64, _ error) {
	for _, measure := range measures {
		bytes, err := measure(project)
		if err != nil {
			return 0, err
		}
		total += bytes
	}
	return total, nil
}

// isStale also goes by age, since what one project gives and another takes leaves the free space as it was.
func (m *measurement) isStale(free int64) bool {
	change := max(free-m.use.Free, m.use.Free-free)
	if change > max(m.use.Free/16, 4<<20) {
		return true
	}
	if free-m.use.Floor() < storeMargin {
		return time.Since(m.at) > 5*time.Second
	}
	return time.Since(m.at) > time.Minute
}

// RoomToStore is how much more a project may keep in snapshots, steps, volumes, artifacts and images.
func (d *Disk) RoomToStore(project string) int64 { return d.Use(project).Room() - storeMargin }

// Refusal says why a project has no room for something.
func (d *Disk) Refusal(project, what string) error {
	use := d.Use(project)
	if use.Held < 16<<20 { // The project is hardly the cause.
		return errdefs.New(errdefs.NoSpace, "the host's disk has no room for %s; ask the operator to free some", what)
	}
	return errdefs.New(errdefs.NoSpace, "the host's disk has no room for %s in the project's share: it holds %d MiB, and the rest is kept for running sandboxes and other projects; "+
		"delete some of its snapshots, sandboxes, volumes, artifacts or images", what, use.Held>>20)
}

// Package autosave saves the persistent sandboxes that have changed, while they run on.
// After a crash of the host, such a sandbox comes back to its last save.
package autosave

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/history"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/tasks"
)

const (
	// After a save that has stored several times heavySave, the next waits as many intervals, up to maxBackoff.
	heavySave  = 512 << 20
	maxBackoff = 10
)

// Config is what a Saver is made from.
type Config struct {
	Sandboxes   *instance.Registry
	Attachments *instance.Attachments
	Checkpoints *checkpoint.Store
	History     *history.Recorder
	Snapshots   sandbox.SnapshotStore
	Ownership   sandbox.Ownership
	IDs         sandbox.IDs
	Limits      sandbox.Limits
	Tasks       *tasks.Group
	Log         *slog.Logger
}

// Saver owns the schedule of each persistent sandbox.
type Saver struct {
	Config
	interval time.Duration
	slots    tasks.Slots

	mu        sync.Mutex
	schedules map[*instance.Instance]*schedule
}

// schedule is what is known of an instance's background saves. Whoever holds saving is making one, and owns the other fields.
type schedule struct {
	saving sync.Mutex
	dueAt  time.Time
	last   save
}

// New returns a saver that saves only on request before Start.
func New(config Config) *Saver {
	return &Saver{
		Config:    config,
		interval:  cmp.Or(config.Limits.SaveInterval, sandbox.DefaultSaveInterval),
		slots:     tasks.NewSlots(max(4, config.Limits.CPUs)),
		schedules: make(map[*instance.Instance]*schedule),
	}
}

// Start begins to save each sandbox when it is due.
func (s *Saver) Start() {
	s.Tasks.Every(s.interval/30, func() {
		for in, scheduled := range s.persistent() {
			s.startIfDue(in, scheduled)
		}
	})
}

// SaveAll saves each persistent sandbox that has changed, as before a time with no server. It begins no save once ctx has ended.
func (s *Saver) SaveAll(ctx context.Context) {
	done, err := s.Tasks.Begin()
	if err != nil {
		return
	}
	defer done()
	var all sync.WaitGroup
	for in, scheduled := range s.persistent() {
		all.Go(func() {
			scheduled.saving.Lock()
			defer scheduled.saving.Unlock()
			s.saveAndReschedule(ctx, in, scheduled)
		})
	}
	all.Wait()
}

// persistent brings the schedules in line with the sandboxes that now run, and returns them.
func (s *Saver) persistent() map[*instance.Instance]*schedule {
	running := s.Sandboxes.Instances()
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.schedules, func(in *instance.Instance, _ *schedule) bool { return in.HasEnded() })
	found := make(map[*instance.Instance]*schedule)
	for _, in := range running {
		if record := in.Record(); !record.IsPersistent() {
			continue
		}
		if s.schedules[in] == nil {
			s.schedules[in] = &schedule{dueAt: time.Now().Add(s.delayAfter(0))}
		}
		found[in] = s.schedules[in]
	}
	return found
}

// delayAfter is the time from one save to the next. It leaves a quarter of the interval to notice that one is due, and to store it.
func (s *Saver) delayAfter(storedBytes int64) time.Duration {
	backoff := min(max(float64(storedBytes)/heavySave, 1), maxBackoff)
	return time.Duration(backoff * float64(s.interval) * 3 / 4)
}

func (s *Saver) startIfDue(in *instance.Instance, scheduled *schedule) {
	if !scheduled.saving.TryLock() {
		return
	}
	if time.Now().Before(scheduled.dueAt) || s.Ownership.LeaseInDoubt() {
		scheduled.saving.Unlock()
		return
	}
	s.Tasks.Go(func() {
		defer scheduled.saving.Unlock()
		s.saveAndReschedule(s.Tasks.Context(), in, scheduled)
	})
}

func (s *Saver) saveAndReschedule(ctx context.Context, in *instance.Instance, scheduled *schedule) {
	if s.slots.Take(ctx) != nil {
		return
	}
	defer s.slots.Free()
	began := time.Now()
	storedBytes, err := s.saveIfChanged(ctx, in, &scheduled.last)
	scheduled.dueAt = began.Add(s.delayAfter(storedBytes))
	if err != nil && !errors.Is(err, errOutdated) && ctx.Err() == nil {
		s.reportFailure(in, err)
	}
}

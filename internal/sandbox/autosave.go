package sandbox

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

const (
	// DefaultSaveInterval is the most that a crash of the host takes from a persistent sandbox.
	DefaultSaveInterval = time.Minute
	// After a save that stored several times heavySave, the next waits as many intervals, up to maxSaveBackoff.
	heavySave      = 512 << 20
	maxSaveBackoff = 10
	// unsavedNotice begins the notice of a sandbox whose last background save has failed.
	unsavedNotice = "it could not be saved in the background: "
)

// errSaveOutdated says that a sandbox has been paused, replaced or ended while its save was being stored.
var errSaveOutdated = errors.New("a later change has overtaken the save")

// autosaver saves the persistent sandboxes that have changed, while they run on.
type autosaver struct {
	manager  *Manager
	interval time.Duration
	// slots bounds the saves in progress.
	slots chan struct{}
}

// autosave is what is known of an instance's background saves. Whoever holds mu is making one.
type autosave struct {
	mu sync.Mutex
	// dueAt is zero until the instance has been seen.
	dueAt time.Time
	// The rest is of the last save that was recorded.
	snapshot string
	takenAt  time.Time
	activity uint64
}

func newAutosaver(m *Manager) *autosaver {
	limits := m.config.Limits
	return &autosaver{
		manager:  m,
		interval: cmp.Or(limits.SaveInterval, DefaultSaveInterval),
		slots:    make(chan struct{}, max(4, limits.CPUs)),
	}
}

// wait is from one save to the next. It leaves a quarter of the interval to notice that one is due, and to store it.
func (a *autosaver) wait(storedBytes int64) time.Duration {
	backoff := min(max(float64(storedBytes)/heavySave, 1), maxSaveBackoff)
	return time.Duration(backoff * float64(a.interval) * 3 / 4)
}

func (a *autosaver) run() {
	m := a.manager
	for ticks := time.Tick(a.interval / 30); ; {
		select {
		case <-ticks:
		case <-m.ctx.Done():
			return
		}
		for _, in := range m.persistentInstances() {
			a.startIfDue(in)
		}
	}
}

func (m *Manager) persistentInstances() (found []*instance) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, in := range m.live {
		if in.record.IsPersistent() {
			found = append(found, in)
		}
	}
	return found
}

func (a *autosaver) startIfDue(in *instance) {
	state := &in.autosave
	if !state.mu.TryLock() {
		return
	}
	if state.dueAt.IsZero() {
		state.dueAt = time.Now().Add(a.wait(0))
	}
	if time.Now().Before(state.dueAt) || a.manager.isShaken() {
		state.mu.Unlock()
		return
	}
	a.manager.tasks.Go(func() {
		defer state.mu.Unlock()
		a.saveIfChanged(a.manager.ctx, in)
	})
}

// SavePersistent saves each persistent sandbox that has changed, as before a time with no server. It begins no save once ctx has ended.
func (m *Manager) SavePersistent(ctx context.Context) {
	done, err := m.begin()
	if err != nil {
		return
	}
	defer done()
	var saving sync.WaitGroup
	for _, in := range m.persistentInstances() {
		saving.Go(func() {
			in.autosave.mu.Lock()
			defer in.autosave.mu.Unlock()
			m.autosaver.saveIfChanged(ctx, in)
		})
	}
	saving.Wait()
}

// saveIfChanged needs in.autosave.mu.
func (a *autosaver) saveIfChanged(ctx context.Context, in *instance) {
	select {
	case a.slots <- struct{}{}:
		defer func() { <-a.slots }()
	case <-ctx.Done():
		return
	}
	began := time.Now()
	storedBytes, err := a.save(ctx, in)
	in.autosave.dueAt = began.Add(a.wait(storedBytes))
	if err != nil && !errors.Is(err, errSaveOutdated) && ctx.Err() == nil {
		a.reportFailure(in, err)
	}
}

// save returns how much it has added to the save before.
func (a *autosaver) save(ctx context.Context, in *instance) (storedBytes int64, err error) {
	m, state := a.manager, &in.autosave
	if <-in.connected; in.agent == nil {
		return 0, errSaveOutdated
	}
	// Both come before the save, so that whatever happens meanwhile counts as a later change.
	takenAt := time.Now()
	activity, err := a.activityOf(ctx, in)
	if err != nil {
		return 0, err
	}
	before, saved, err := a.captureIfChanged(in, activity)
	if err != nil || saved == nil {
		return 0, err
	}
	defer saved.Close()
	name, err := a.store(before, saved)
	if err != nil {
		return 0, err
	}
	// The first also stores what the sandbox began with, which says nothing of how fast it writes.
	if state.snapshot != "" {
		storedBytes = m.config.Snapshots.Bytes(name, before.Snapshot) - m.config.Snapshots.Bytes(before.Snapshot)
	}
	if err := a.commit(in, before, name); err != nil {
		return 0, err
	}
	m.discard(before.Snapshot)
	state.snapshot, state.takenAt, state.activity = name, takenAt, activity
	return storedBytes, nil
}

// activityOf returns zero if the runtime cannot tell.
func (a *autosaver) activityOf(ctx context.Context, in *instance) (uint64, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, a.manager.config.SilenceLimit, errAgentSilent)
	defer cancel()
	contents, err := in.machine.Measure(ctx)
	if errdefs.Is(err, errdefs.Conflict) { // Its runtime is too old to measure.
		return 0, nil
	}
	return contents.Activity, err
}

// captureIfChanged returns no snapshot for a sandbox that is as it was last saved. The record's SavedAt is the new save's.
func (a *autosaver) captureIfChanged(in *instance, activity uint64) (Record, Snapshot, error) {
	in.turn.Lock()
	defer in.turn.Unlock()
	record, state := in.record, &in.autosave
	if record.State != Running {
		return Record{}, nil, errSaveOutdated
	}
	programsRan := activity == 0 || activity != state.activity
	wasUsed := in.agent.IdleFor() < time.Since(state.takenAt)
	if !programsRan && !wasUsed && record.Snapshot == state.snapshot {
		return Record{}, nil, nil
	}
	record.SavedAt = now()
	saved, err := a.manager.saveRunning(in)
	return record, saved, err
}

// store holds none of the sandbox's locks, so that nothing waits for the disk or the bucket.
func (a *autosaver) store(record Record, saved Snapshot) (name string, err error) {
	m := a.manager
	if err := m.syncVolumes(record); err != nil {
		return "", err
	}
	m.awaitStored(record)
	name = m.newSnapshotID()
	err = m.keep(record.Project, name, record.Snapshot, saved, record.Idle.FilesOnly, lastSave, func(context.Context) error { return nil })
	if err != nil {
		return "", err
	}
	if err := m.share(record, false, name); err != nil {
		m.discard(name)
		return "", err
	}
	return name, nil
}

// commit makes a stored save the one that the sandbox falls back on.
func (a *autosaver) commit(in *instance, before Record, name string) error {
	m := a.manager
	in.turn.Lock()
	defer in.turn.Unlock()
	record := in.record
	if record.State != Running || record.ID != before.ID || record.Snapshot != before.Snapshot {
		m.discard(name)
		return errSaveOutdated
	}
	record.Snapshot, record.SavedAt = name, before.SavedAt
	if isUnsavedNotice(record.Notice) {
		record.Notice = ""
	}
	err := m.config.Store.CommitSandboxes(context.Background(), &record)
	if err == nil {
		m.setRecord(in, record)
	} else if errdefs.Is(err, errdefs.Conflict) || errdefs.Is(err, errdefs.NoSpace) {
		m.discard(name) // After any other error the write may yet survive, so the next start judges it.
	}
	return err
}

func isUnsavedNotice(notice string) bool { return strings.HasPrefix(notice, unsavedNotice) }

// reportFailure tells the sandbox's users too, since they count on its saves.
func (a *autosaver) reportFailure(in *instance, failure error) {
	m := a.manager
	in.turn.Lock()
	defer in.turn.Unlock()
	record := in.record
	if record.State != Running || in.agent.Err() != nil { // Its end says more.
		return
	}
	m.config.Log.Warn("a persistent sandbox could not be saved", "id", record.ID, "error", failure)
	record.Notice = unsavedNotice + "the server's log has the error"
	if errdefs.From(failure).Code != errdefs.Internal { // Ramet's own errors may name the host's paths.
		record.Notice = unsavedNotice + failure.Error()
	}
	if record.Notice == in.record.Notice {
		return
	}
	m.setRecord(in, record)
	_ = m.update(&record) // On a full disk only the lists lack it.
}

package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/fleet/region"
	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/storage/spool"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
)

// Config is what a Manager is made from.
type Config struct {
	Runtime   Runtime
	Snapshots SnapshotStore
	Gateway   Gateway
	Catalog   Catalog
	Volumes   Volumes
	Meter     Meter
	Store     Store
	Host      Host
	Fleet     Fleet
	Region    region.Name
	// NodePrice is for an hour of this host.
	NodePrice float64
	Log       *slog.Logger
	Limits    Limits
	Quotas    *quota.Ledger
	Disk      *fairshare.Disk
	Buffers   *fairshare.Buffers
	Spool     *spool.Dir
	// Templates must have BaseTemplate.
	Templates map[string]Template
	// PoolSize is how many sandboxes of the default shape are kept ready. Half as many spares are too,
	// and a quarter as many of each other template once it has been used.
	PoolSize int
	// PoolMemoryMiB bounds the entries of all pools together.
	PoolMemoryMiB int
	// SilenceLimit is how long an agent may leave a request and a ping unanswered.
	SilenceLimit time.Duration
}

// Manager owns the sandboxes of one host.
type Manager struct {
	config    Config
	machines  *machines
	admission *admission
	diskWatch *diskWatch
	autosaver *autosaver
	// startSlots keeps a burst of misses from slowing each other down.
	startSlots chan struct{}
	// commandSlots does the same for commands; see pace.
	commandSlots chan struct{}
	compareSlots *fairSlots
	pending      pendingSnapshots
	collectNow   chan struct{}
	customPools  customPools
	visits       visits
	locks        flight.Locks
	unplaced     demand
	// stopping is set by PauseAll.
	stopping atomic.Bool
	// pooledBytes is what the pools' entries take.
	pooledBytes atomic.Int64
	arriving    arrivals
	// measureNow wakes the monitor early.
	measureNow chan struct{}

	// ctx ends when the manager closes, and tasks is all that must end before it has.
	ctx    context.Context
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup

	// source is set, and prepared closed, once creates can be served.
	source   atomic.Pointer[source]
	prepared chan struct{}
	progress atomic.Value

	mu     sync.Mutex
	live   map[string]*instance
	images map[string]*imageBuild
	groups map[string]*lease
	// unstored has, by sandbox, a channel for each step that is on its way to the disk.
	unstored map[string][]chan struct{}
	// ledgers has those of running sandboxes, between their steps.
	ledgers map[string]*ledger
}

var errStopping = errdefs.New(errdefs.Stopping, "the server is stopping; its sandboxes run on")

// Open takes over the sandboxes that an earlier server left. Creates wait for Prepare.
func Open(ctx context.Context, config Config) (*Manager, error) {
	m := &Manager{
		config:       config,
		machines:     &machines{backend: config.Runtime, gateway: config.Gateway, disk: config.Disk, region: config.Region, silenceLimit: config.SilenceLimit, log: config.Log},
		admission:    &admission{limits: config.Limits},
		startSlots:   make(chan struct{}, config.Limits.CPUs+1),
		commandSlots: make(chan struct{}, config.Limits.CPUs+1),
		measureNow:   make(chan struct{}, 1),
		compareSlots: newFairSlots(2 * config.Limits.CPUs),
		pending:      pendingSnapshots{byName: make(map[string]*pendingSnapshot)},
		customPools:  customPools{byKind: make(map[kind]customPool)},
		visits:       visits{byKey: make(map[string]*door)},
		collectNow:   make(chan struct{}, 1),
		images:       make(map[string]*imageBuild),
		groups:       make(map[string]*lease),
		unstored:     make(map[string][]chan struct{}),
		ledgers:      make(map[string]*ledger),
		prepared:     make(chan struct{}),
		live:         make(map[string]*instance),
	}
	m.machines.excused, m.machines.countSpare = m.isShaken, m.countSpare
	m.autosaver = newAutosaver(m)
	m.diskWatch = newDiskWatch(m)
	config.Disk.Count(m.diskHeldBy)
	m.ctx, m.cancel = context.WithCancelCause(context.Background())
	m.SetProgress("starting")
	err := m.reconcile(ctx)
	if err == nil && config.Fleet == nil {
		err = m.HoldGroups(ctx)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	monitor := &monitor{Manager: m}
	monitor.measure()
	m.tasks.Go(monitor.run)
	m.tasks.Go(m.diskWatch.run)
	m.tasks.Go(m.purgePaused)
	m.tasks.Go(m.autosaver.run)
	if config.Fleet == nil {
		m.tasks.Go(m.resumeStopped)
	}
	m.tasks.Go(m.collectOnRequest)
	return m, nil
}

// SetProgress says what the server is doing while it cannot yet create.
func (m *Manager) SetProgress(text string) { m.progress.Store(text) }

// Ready returns nil once a create would work, and until then an error that says what is going on.
func (m *Manager) Ready() error {
	select {
	case <-m.prepared:
		if m.stopping.Load() {
			return errStopping
		}
		return context.Cause(m.ctx)
	default:
		return errdefs.New(errdefs.Unavailable, "%s", m.progress.Load())
	}
}

// Close ends the requests in progress and empties the pool. Running sandboxes are left running.
func (m *Manager) Close() {
	m.mu.Lock()
	m.cancel(errStopping)
	m.mu.Unlock()
	m.DropGroups()
	m.tasks.Wait()
	m.collect()
	if s := m.source.Load(); s != nil {
		s.close()
	}
	m.machines.destroying.Wait()
}

// begin keeps Close waiting until the result is called.
func (m *Manager) begin() (done func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return nil, errStopping
	}
	m.tasks.Add(1)
	return m.tasks.Done, nil
}

// beginRequest is begin, with a context that Close ends.
func (m *Manager) beginRequest(ctx context.Context) (_ context.Context, done func(), err error) {
	end, err := m.begin()
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(m.ctx, func() { cancel(errStopping) })
	return ctx, func() { stop(); cancel(nil); end() }, nil
}

func (m *Manager) takeStartSlot(ctx context.Context) error {
	select {
	case m.startSlots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (m *Manager) freeStartSlot() { <-m.startSlots }

// Get returns a sandbox that is running, or has ended by itself.
func (m *Manager) Get(ctx context.Context, project, id string) (Record, error) {
	m.mu.Lock()
	if in := m.live[id]; in != nil && in.record.Project == project {
		defer m.mu.Unlock()
		return in.record, nil
	}
	m.mu.Unlock()
	record, err := m.config.Store.Sandbox(ctx, project, id)
	if errdefs.Is(err, errdefs.NotFound) {
		return Record{}, errdefs.New(errdefs.NotFound, "there is no sandbox %.40q", id)
	}
	if err == nil && record.EndReason == Deleted {
		return Record{}, errdefs.New(errdefs.NotFound, "sandbox %s was deleted", id)
	}
	return record, err
}

// List returns a project's sandboxes, newest first.
func (m *Manager) List(ctx context.Context, query Query) ([]Record, error) {
	if query.Project == "" {
		return nil, errors.New("a list needs a project")
	} else if err := checkLabels(query.Labels); err != nil {
		return nil, err
	}
	return m.config.Store.Sandboxes(ctx, query)
}

// KeepEnded is how long the record of an ended sandbox stays, and with it its idempotency key.
const KeepEnded = 24 * time.Hour

package engine

import (
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/autosave"
	"ramet/internal/sandbox/branch"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/compare"
	"ramet/internal/sandbox/group"
	"ramet/internal/sandbox/history"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/monitor"
	"ramet/internal/sandbox/pool"
	"ramet/internal/sandbox/session"
	"ramet/internal/sandbox/settings"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sandbox/tasks"
)

// assembly builds an engine from the bottom up.
type assembly struct {
	*Engine
	config   Config
	ids      sandbox.IDs
	timeouts sandbox.Timeouts
}

func assemble(config Config) *Engine {
	a := assembly{
		Engine:   &Engine{Cluster: config.Cluster, Tasks: tasks.NewGroup()},
		config:   config,
		ids:      sandbox.IDs{Region: config.Region},
		timeouts: sandbox.Timeouts{Silence: config.SilenceLimit, Excused: config.Cluster.LeaseInDoubt},
	}
	a.addMachines()
	a.addState()
	a.addLifecycle()
	a.addBackgroundWork()
	a.addFeatures()
	return a.Engine
}

// addMachines adds what supplies machines, and room for them.
func (a assembly) addMachines() {
	c := a.config
	a.Admission = admission.New(admission.Config{Limits: c.Limits, Quotas: c.Quotas, Host: c.Host, Ownership: c.Cluster, Tasks: a.Tasks})
	a.Machines = pool.NewMachines(pool.MachinesConfig{Runtime: c.Runtime, IDs: a.ids, Timeouts: a.timeouts, Log: c.Log})
	a.Specs = pool.NewSpecs(pool.SpecsConfig{BuiltIns: c.Templates, Catalog: c.Catalog, Quotas: c.Quotas, Limits: c.Limits, Tasks: a.Tasks})
	a.Pools = pool.New(pool.Config{
		Machines:  a.Machines,
		Specs:     a.Specs,
		Admission: a.Admission,
		Runtime:   c.Runtime,
		Gateway:   c.Gateway,
		Host:      c.Host,
		Disk:      c.Disk,
		Limits:    c.Limits,
		Timeouts:  a.timeouts,
		Size:      c.PoolSize,
		MemoryMiB: c.PoolMemoryMiB,
		Tasks:     a.Tasks,
		Log:       c.Log,
	})
}

// addState adds what holds the sandboxes' running and saved states.
func (a assembly) addState() {
	c := a.config
	a.Attachments = &instance.Attachments{Volumes: c.Volumes, Gateway: c.Gateway, Timeouts: a.timeouts, Tasks: a.Tasks, Log: c.Log}
	a.Sandboxes = instance.New(instance.Config{Records: c.Store, Ownership: c.Cluster, Meter: c.Meter, Timeouts: a.timeouts, Tasks: a.Tasks})
	a.Checkpoints = checkpoint.New(checkpoint.Config{
		Snapshots: c.Snapshots,
		Records:   c.Store,
		Pinned:    a.Sandboxes.PinnedForkPoints,
		Host:      c.Host,
		Disk:      c.Disk,
		Limits:    c.Limits,
		Tasks:     a.Tasks,
		Log:       c.Log,
	})
	a.History = history.New(history.Config{
		Sandboxes:   a.Sandboxes,
		Checkpoints: a.Checkpoints,
		Machines:    a.Machines,
		Snapshots:   c.Snapshots,
		Records:     c.Store,
		IDs:         a.ids,
		Tasks:       a.Tasks,
		Log:         c.Log,
	})
}

func (a assembly) addLifecycle() {
	c := a.config
	a.Lifecycle = lifecycle.New(lifecycle.Config{
		Sandboxes:   a.Sandboxes,
		Attachments: a.Attachments,
		Admission:   a.Admission,
		Pools:       a.Pools,
		Machines:    a.Machines,
		Specs:       a.Specs,
		Checkpoints: a.Checkpoints,
		History:     a.History,
		Cluster:     c.Cluster,
		Runtime:     c.Runtime,
		Gateway:     c.Gateway,
		Records:     c.Store,
		IDs:         a.ids,
		Limits:      c.Limits,
		Timeouts:    a.timeouts,
		NodePrice:   c.NodePrice,
		Tasks:       a.Tasks,
		Log:         c.Log,
	})
	a.Snapshots = snapshots.New(snapshots.Config{
		Sandboxes:   a.Sandboxes,
		Lifecycle:   a.Lifecycle,
		Attachments: a.Attachments,
		Checkpoints: a.Checkpoints,
		History:     a.History,
		Cluster:     c.Cluster,
		Snapshots:   c.Snapshots,
		Records:     c.Store,
		IDs:         a.ids,
		Limits:      c.Limits,
		Tasks:       a.Tasks,
	})
}

// addBackgroundWork adds what acts on sandboxes without being asked.
func (a assembly) addBackgroundWork() {
	c := a.config
	a.Autosave = autosave.New(autosave.Config{
		Sandboxes:   a.Sandboxes,
		Attachments: a.Attachments,
		Checkpoints: a.Checkpoints,
		History:     a.History,
		Snapshots:   c.Snapshots,
		Ownership:   c.Cluster,
		IDs:         a.ids,
		Limits:      c.Limits,
		Tasks:       a.Tasks,
		Log:         c.Log,
	})
	a.Monitor = monitor.New(monitor.Config{
		Sandboxes:   a.Sandboxes,
		Lifecycle:   a.Lifecycle,
		Admission:   a.Admission,
		Pools:       a.Pools,
		Machines:    a.Machines,
		Checkpoints: a.Checkpoints,
		Cluster:     c.Cluster,
		Host:        c.Host,
		Gateway:     c.Gateway,
		Disk:        c.Disk,
		Buffers:     c.Buffers,
		Limits:      c.Limits,
		Timeouts:    a.timeouts,
		Tasks:       a.Tasks,
		Log:         c.Log,
	})
	a.Groups = group.New(group.Config{Lifecycle: a.Lifecycle, Records: c.Store, Ownership: c.Cluster, IDs: a.ids, Tasks: a.Tasks, Log: c.Log})
}

// addFeatures adds what callers do with sandboxes that exist.
func (a assembly) addFeatures() {
	c := a.config
	a.Sessions = session.New(session.Config{
		Sandboxes: a.Sandboxes,
		Lifecycle: a.Lifecycle,
		History:   a.History,
		Gateway:   c.Gateway,
		Disk:      c.Disk,
		Buffers:   c.Buffers,
		Spool:     c.Spool,
		Limits:    c.Limits,
	})
	a.Settings = settings.New(settings.Config{
		Sandboxes:   a.Sandboxes,
		Attachments: a.Attachments,
		Lifecycle:   a.Lifecycle,
		Checkpoints: a.Checkpoints,
		Cluster:     c.Cluster,
		Gateway:     c.Gateway,
		Quotas:      c.Quotas,
		Limits:      c.Limits,
		Timeouts:    a.timeouts,
	})
	a.Branches = branch.New(branch.Config{
		Sandboxes:   a.Sandboxes,
		Attachments: a.Attachments,
		Lifecycle:   a.Lifecycle,
		Snapshots:   a.Snapshots,
		History:     a.History,
		Pools:       a.Pools,
		Checkpoints: a.Checkpoints,
		Cluster:     c.Cluster,
		Gateway:     c.Gateway,
		IDs:         a.ids,
		Timeouts:    a.timeouts,
		Tasks:       a.Tasks,
	})
	a.Comparisons = compare.New(compare.Config{
		Sandboxes:   a.Sandboxes,
		Lifecycle:   a.Lifecycle,
		Sessions:    a.Sessions,
		Snapshots:   a.Snapshots,
		Checkpoints: a.Checkpoints,
		Cluster:     c.Cluster,
		Trees:       c.Snapshots,
		IDs:         a.ids,
		Log:         c.Log,
	})
}

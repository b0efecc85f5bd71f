// Package engine assembles the packages that act on sandboxes, starts them, and closes them in order.
// It has no logic of its own. Front ends call the services in its fields.
package engine

import (
	"context"
	"log/slog"
	"time"

	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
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
	"ramet/internal/storage/spool"
	"ramet/internal/sys/region"
)

// Cluster is the seam between one node and the others. Package standalone implements it for a single
// machine, and package coordinator for a node of a fleet. No code on this side asks which of the two it has.
type Cluster interface {
	lifecycle.Cluster
	branch.Cluster
	settings.Cluster
	snapshots.Cluster
	compare.Cluster
	monitor.Cluster
	// RunningElsewhere returns the sandboxes of all projects that other nodes run.
	RunningElsewhere(ctx context.Context) ([]sandbox.Record, error)
	// Bind is called once, before any method but those of sandbox.Ownership.
	Bind(engine *Engine)
	// Start is called once the sandboxes are recovered.
	Start(ctx context.Context) error
}

// Config is what an Engine is made from.
type Config struct {
	Runtime   sandbox.Runtime
	Snapshots sandbox.SnapshotStore
	Gateway   sandbox.Gateway
	Catalog   sandbox.Catalog
	Volumes   sandbox.Volumes
	Meter     sandbox.Meter
	Store     sandbox.Store
	Host      sandbox.Host
	Cluster   Cluster

	Quotas  *quota.Tracker
	Disk    *fairshare.Disk
	Buffers *fairshare.Buffers
	Spool   *spool.Dir
	Log     *slog.Logger

	Region region.Name
	// NodePrice is for an hour of this host.
	NodePrice float64
	Limits    sandbox.Limits
	// Templates are the built-in ones, and must have sandbox.BaseTemplate.
	Templates map[string]sandbox.Template
	// These two are the Size and MemoryMiB of pool.Config.
	PoolSize      int
	PoolMemoryMiB int
	// SilenceLimit is how long an agent may leave a request and a ping unanswered.
	SilenceLimit time.Duration
}

// Engine runs the sandboxes of one host. Each service uses only the cluster, and the services that come after it.
type Engine struct {
	Cluster Cluster

	Comparisons *compare.Service
	Branches    *branch.Service
	Settings    *settings.Service
	Sessions    *session.Service
	Groups      *group.Manager
	Monitor     *monitor.Monitor
	Autosave    *autosave.Saver
	Snapshots   *snapshots.Service
	Lifecycle   *lifecycle.Manager
	History     *history.Recorder
	Checkpoints *checkpoint.Store
	Sandboxes   *instance.Registry
	Attachments *instance.Attachments
	Pools       *pool.Provider
	Specs       *pool.Specs
	Machines    *pool.Machines
	Admission   *admission.Controller
	Tasks       *tasks.Group
}

// Open takes over the sandboxes that an earlier server has left. Creates wait for Pools.Prepare.
func Open(ctx context.Context, config Config) (*Engine, error) {
	e := assemble(config)
	config.Cluster.Bind(e)
	if err := e.Lifecycle.Recover(ctx); err != nil {
		e.Close()
		return nil, err
	}
	e.Monitor.Start()
	if err := config.Cluster.Start(ctx); err != nil {
		e.Close()
		return nil, err
	}
	e.Lifecycle.Start()
	e.Autosave.Start()
	e.Checkpoints.Start()
	return e, nil
}

// Close ends the requests in progress, and empties the pools. Running sandboxes are left running.
func (e *Engine) Close() {
	e.Tasks.Stop()
	e.Groups.DropAll()
	e.Tasks.Wait()
	e.Checkpoints.Close()
	e.Pools.Close()
	e.Machines.Close()
}

// Package lifecycle takes sandboxes through their states: it creates, pauses, resumes and ends them,
// holds them to their deadlines, and takes them over when the server starts.
//
// Each way of giving a sandbox a machine ends in Activate, and each way of taking that machine away in retire or Supersede.
package lifecycle

import (
	"context"
	"log/slog"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/history"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/pool"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/flight"
)

// Cluster is what the life cycle needs of the other nodes, if there are any.
type Cluster interface {
	sandbox.Ownership
	// Place has the node that suits a create best run CreateHere.
	Place(ctx context.Context, project string, request sandbox.CreateRequest) (sandbox.Record, error)
	// ReserveToResume returns room on this node for a paused sandbox, whose lock the caller has.
	// If another node has room first, it gives the sandbox up, and returns a *sandbox.Declined error.
	ReserveToResume(ctx context.Context, paused sandbox.Record, whenFull admission.WhenFull) (*admission.Reservation, error)
	// HoldAffinity refuses to start a sandbox apart from its volumes or its link, and keeps the volumes on this node until release is called.
	HoldAffinity(ctx context.Context, record sandbox.Record) (release func(), err error)
	// TryHoldAffinity is HoldAffinity within an instance.Change. Where that would wait, this returns an *instance.Retry error.
	TryHoldAffinity(ctx context.Context, record sandbox.Record) (release func(), err error)
	// DeleteOn has another node delete a sandbox that it owns.
	DeleteOn(ctx context.Context, node, project, id string) error
	// EndUnrecorded is told of an end whose record could not be written. If it returns an error, the sandbox runs on.
	EndUnrecorded(ended sandbox.Record, cause error) error
}

// Config is what a Manager is made from.
type Config struct {
	Sandboxes   *instance.Registry
	Attachments *instance.Attachments
	Admission   *admission.Controller
	Pools       *pool.Provider
	Machines    *pool.Machines
	Specs       *pool.Specs
	Checkpoints *checkpoint.Store
	History     *history.Recorder
	Cluster     Cluster

	Runtime sandbox.Runtime
	Gateway sandbox.Gateway
	Records sandbox.Store

	IDs      sandbox.IDs
	Limits   sandbox.Limits
	Timeouts sandbox.Timeouts
	// NodePrice is for an hour of this host.
	NodePrice float64
	Tasks     *tasks.Group
	Log       *slog.Logger
}

// Manager changes the states of this host's sandboxes.
type Manager struct {
	Config
	// keyLocks makes creates with the same idempotency key take turns.
	keyLocks  flight.Locks
	fallBacks fallBacks
}

// New returns a manager that has no sandboxes before Recover.
func New(config Config) *Manager {
	m := &Manager{Config: config}
	m.fallBacks = fallBacks{Config: &m.Config}
	return m
}

// Start begins to delete the sandboxes that have been paused for as long as they may be.
func (m *Manager) Start() {
	m.Tasks.Every(time.Second, m.purgePaused)
}

// Package branch moves whole states between sandboxes and through time. It forks a sandbox, promotes
// a fork into its ancestor's place, and takes a sandbox back to one of its steps or to a named snapshot.
package branch

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/history"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/lifecycle"
	"ramet/internal/sandbox/pool"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/flight"
)

// Cluster is what branching needs of the other nodes, if there are any.
type Cluster interface {
	// MaxForks is how many children one request may ask for.
	MaxForks() int
	// HoldAffinity is as in lifecycle.Cluster.
	HoldAffinity(ctx context.Context, record sandbox.Record) (release func(), err error)
	// ReserveForks returns room on this node for a fork's children. It returns less only if Overflow can place the rest.
	ReserveForks(ctx context.Context, parent sandbox.Record, count int) (admission.Reservations, error)
	// Overflow has other nodes start a batch's children from its First on: all of them, or none.
	Overflow(ctx context.Context, batch sandbox.ForkBatch, saved sandbox.Snapshot) ([]sandbox.Record, error)
	// CheckPartialFork judges a repeated fork, of whose children only some are on record.
	CheckPartialFork(children []sandbox.Record) error
	// PullFromOlderNode brings a sandbox to this node if its own node cannot read all the snapshots that this one can.
	PullFromOlderNode(ctx context.Context, project, id string) error
	// GatherForPromotion brings a fork and its ancestor to this node. It returns a sandbox.OwnedElsewhere error if another node is to promote.
	GatherForPromotion(ctx context.Context, child, ancestor sandbox.Record) error
	// PromoteOn has that node do it.
	PromoteOn(ctx context.Context, node string, child, ancestor sandbox.Record) (sandbox.Record, error)
}

// Config is what a Service is made from.
type Config struct {
	Sandboxes   *instance.Registry
	Attachments *instance.Attachments
	Lifecycle   *lifecycle.Manager
	Snapshots   *snapshots.Service
	History     *history.Recorder
	Pools       *pool.Provider
	Checkpoints *checkpoint.Store
	Cluster     Cluster
	Gateway     sandbox.Gateway
	IDs         sandbox.IDs
	Timeouts    sandbox.Timeouts
	Tasks       *tasks.Group
}

// Service owns only the locks of its idempotency keys.
type Service struct {
	Config
	keyLocks flight.Locks
}

// New returns a service.
func New(config Config) *Service {
	return &Service{Config: config}
}

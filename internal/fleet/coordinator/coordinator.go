// Package coordinator is the engine's cluster on a node of a fleet. It places new sandboxes, migrates running ones,
// and asks other nodes for what they own. It owns the request gates, which hold requests back during a migration.
//
// It decides what is to happen to sandboxes. Package fleet supplies the rest: the members, the leases and the transport.
package coordinator

import (
	"context"
	"log/slog"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/engine"
)

// Fleet is the other nodes, as this one sees them.
type Fleet interface {
	// Name is this node's.
	Name() string
	// These two are as in sandbox.Ownership.
	LeaseInDoubt() bool
	Draining() bool
	// Candidates returns the nodes that seem to have room, the best first. It returns an errdefs.Invalid error if none ever will.
	Candidates(ctx context.Context, need Requirements) ([]string, error)
	// PinnedNode returns the node that has a sandbox's volumes or its link, if any. It returns an errdefs.Invalid error if that node cannot read the sandbox's states.
	PinnedNode(ctx context.Context, need Requirements) (string, error)
	// Reads returns the newest format of snapshots that a node reads.
	Reads(node string) int
	// Format returns the newest format that any of some states has. It passes over those that are neither here nor shared.
	Format(ctx context.Context, of States) (int, error)
	// Send has another node's coordinator serve a request. After a *sandbox.Declined error, nothing was done.
	Send(ctx context.Context, node string, request PeerRequest) (PeerResponse, error)
	// Share returns once any node can load some stored snapshots. It passes over those that are not here.
	Share(ctx context.Context, project string, snapshots ...string) error
	// ClaimSandbox makes this node the owner of a paused sandbox that has none. It returns the record, whoever owns it.
	ClaimSandbox(ctx context.Context, id string) (sandbox.Record, error)
	ReleaseSandbox(ctx context.Context, id string) error
	// SandboxesInTransit returns those that a migration has left paused before a time, with this node or with none.
	SandboxesInTransit(ctx context.Context, before time.Time) ([]sandbox.Record, error)
}

// Config is what a Coordinator is made from.
type Config struct {
	Fleet   Fleet
	Records sandbox.Store
	Limits  sandbox.Limits
	IDs     sandbox.IDs
	Log     *slog.Logger
}

// Coordinator implements engine.Cluster.
type Coordinator struct {
	Config
	engine *engine.Engine
	gates  gates
	lender lender
}

// New returns a coordinator for engine.Open.
func New(config Config) *Coordinator {
	c := &Coordinator{Config: config, gates: gates{byKey: make(map[string]*gate)}}
	c.lender = lender{local: c}
	return c
}

// Bind implements engine.Cluster.
func (c *Coordinator) Bind(bound *engine.Engine) {
	c.engine = bound
}

// Start has nothing to do. The fleet's leader holds the groups, and FinishMigrations resumes what a stop has paused.
func (c *Coordinator) Start(context.Context) error { return nil }

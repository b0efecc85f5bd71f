package fleet

import (
	"context"
	"io"
	"time"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/fleet/fence"
	"ramet/internal/sandbox"
)

// Joining is what a node says of itself at its start.
type Joining struct {
	Name    string
	DiskID  string
	Address string
	Lease   time.Duration
	Price   float64
	// Changed is called after each write to a topic that the nodes keep in memory.
	Changed func(context.Context)
}

// Store is the fleet's own part of the database. It acts for the node that has joined.
type Store interface {
	// JoinFleet first frees the records that the node still has from before it was lost.
	JoinFleet(ctx context.Context, joining Joining) (draining bool, err error)
	// RenewLease leaves the stored profile as it is if profile is nil.
	RenewLease(ctx context.Context, load Load, profile *Profile) (lost bool, err error)
	// Members returns all nodes, sorted by name. It leaves out the Profile of a node whose Revision is in known.
	Members(ctx context.Context, known map[string]int64) ([]Member, error)
	// DeclareLost does nothing if the node's lease holds.
	DeclareLost(ctx context.Context, node string) (declared bool, err error)
	// FreeLost ends the running sandboxes of the lost nodes, or takes them back to their last pause, and leaves them without an owner.
	FreeLost(ctx context.Context) error
	SetDraining(ctx context.Context, draining bool) error
	// RemoveNode takes only a lost node, and one with volumes only by force.
	RemoveNode(ctx context.Context, node string, force bool) error
	// LeaveFleet releases the paused sandboxes that any node can resume, and the pins that need no disk.
	LeaveFleet(ctx context.Context) error

	// Pin returns the node that a pin names. If there is no such pin, it makes one for the proposed node, unless that is empty.
	Pin(ctx context.Context, project, name, proposed string) (node string, err error)
	// MovePin gives one of this node's pins to another node.
	MovePin(ctx context.Context, project, name, to string) error
	// DropPins releases this node's pins of private networks and builds.
	DropPins(ctx context.Context) error
	// VolumeHomes returns the projects that have volumes, by node.
	VolumeHomes(ctx context.Context) (map[string][]string, error)
	// SetLeading tells the store whether this node is the leader.
	SetLeading(leading bool)
	// Revisions returns a number for each topic that the nodes keep in memory, which changes with each write to the topic.
	Revisions(ctx context.Context) (map[string]int64, error)

	ClaimSandbox(ctx context.Context, id string) (sandbox.Record, error)
	ReleaseSandbox(ctx context.Context, id string) error
	SandboxesInTransit(ctx context.Context, before time.Time) ([]sandbox.Record, error)
	Steps(ctx context.Context, sandboxID string, from, limit int) ([]sandbox.Step, error)
}

// Fence freezes this node's sandboxes at a deadline, even if the server has died by then.
type Fence interface {
	// Extend sets the deadline.
	Extend(until fence.Moment) error
	// Cap sets the deadline, unless it is earlier already.
	Cap(until fence.Moment) error
	// KillAll ends all sandboxes without letting them run again.
	KillAll()
}

// SharedSnapshots is the snapshots in the fleet's bucket.
type SharedSnapshots interface {
	// Share returns once any node can load some snapshots.
	Share(ctx context.Context, project string, snapshots ...string) error
	// CPUFeatures returns the features that the programs in a shared snapshot may use.
	CPUFeatures(ctx context.Context, snapshot string) ([]string, error)
	// Format returns the newest format that any of some snapshots has, and at least 1.
	Format(ctx context.Context, snapshots []string) (int, error)
}

// VolumeHost migrates a project's volumes. The old node calls Pack and Drop, and the new node Receive and Adopt.
type VolumeHost interface {
	Pack(project string, to io.Writer) error
	// Receive stores what Pack has written, without using it yet.
	Receive(project string, from io.Reader) error
	// Adopt begins to use what Receive has stored, once the project's pin names this node.
	Adopt(ctx context.Context, project string) error
	Drop(project string) error
}

// Sandboxes is what a node needs of the sandboxes that run on it.
type Sandboxes interface {
	Capacity() sandbox.Capacity
	Running() []sandbox.Record
	// ServePeer serves another node's request.
	ServePeer(ctx context.Context, request coordinator.PeerRequest) (coordinator.PeerResponse, error)

	// Locate returns the node that is to serve a request for a sandbox. If that is this node, the caller must call done afterwards.
	Locate(ctx context.Context, project, idOrName string, forwarded bool) (node string, done func(), err error)
	// ReaderFor returns the located node, unless that cannot read the states that a request takes into a sandbox and another node can.
	ReaderFor(ctx context.Context, located, project, id string, takes func() []sandbox.Ref) string
	// EnterGate counts a request as in flight for a key of MigrateTogether.
	EnterGate(ctx context.Context, key string) (done func(), err error)

	// Migrate migrates a sandbox with its memory, and returns the node that it then runs on.
	Migrate(ctx context.Context, record sandbox.Record, why string) (node string, err error)
	// MigrateTogether pauses some sandboxes and holds back the requests for a key, while between migrates what keeps them on this node.
	MigrateTogether(ctx context.Context, key string, which func(sandbox.Record) bool, why string, between func() error) (moved map[string]string, err error)
	// ReleasePaused leaves all of this node's paused sandboxes without an owner.
	ReleasePaused(ctx context.Context) error
	// FinishMigrations resumes the sandboxes whose migrations have been cut short.
	FinishMigrations(ctx context.Context) error
	// FinishGroups goes on with the deletions of groups that have been cut short.
	FinishGroups(ctx context.Context) error
}

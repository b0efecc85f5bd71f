// Package fleet makes a server one node of many, which share PostgreSQL and a bucket.
//
// A node renews a lease in the database, and with that reports its load and reads the others'. One that cannot has its
// sandboxes frozen, and once the lease has run out any other declares it lost and frees its records. The database decides
// every race, so there is no election: the leader, which does what only one may, is the node that an anchor names.
package fleet

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/fleet/fence"
	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
)

// Options are the operator's settings.
type Options struct {
	// Database is a PostgreSQL URL. Without one there is no fleet.
	Database string
	Name     string
	// Listen is for the other nodes, which reach it at Address.
	Listen, Address string
	Lease           time.Duration
	// Price is for an hour.
	Price float64
}

// Limits on a lease.
const (
	DefaultLease = time.Minute
	MinLease     = 2 * time.Second
)

// Member is what is known of a node.
type Member struct {
	Name, Address string
	// SeenAt is when this was read, by this host's clock.
	JoinedAt, SeenAt time.Time
	// Silent is how long before that it renewed its Lease.
	Silent, Lease  time.Duration
	Lost, Draining bool
	Load           Load
	// Revision changes with the Profile.
	Revision int64
	Profile  Profile
}

// Load is what a node reports with each renewal.
type Load struct {
	sandbox.Capacity
	// Leaving is set by a server that moves its sandboxes away before it ends, and Stopped as it ends.
	Leaving bool `json:"leaving,omitempty"`
	Stopped bool `json:"stopped,omitempty"`
	// Requests has the rates of the projects that have a limit.
	Requests map[string]float64 `json:"requests,omitempty"`
}

// Profile is what a node reports when that changes.
type Profile struct {
	Runtime     string   `json:"runtime"`
	Price       float64  `json:"price,omitempty"`
	Isolations  []string `json:"isolations"`
	CPUFeatures []string `json:"cpu_features"`
	// SnapshotFormat is the newest that it reads. One that does not say reads the first.
	SnapshotFormat int `json:"snapshot_format,omitempty"`
	// Holds has its built-in templates, and its most recent images and snapshots, each by HoldKey. It is sorted.
	Holds []string `json:"holds"`
}

// HoldKey shortens a name.
func HoldKey(name string) string { return name[:min(len(name), 32)] }

// Has reports whether it holds something.
func (p *Profile) Has(name string) bool {
	_, found := slices.BinarySearch(p.Holds, HoldKey(name))
	return found
}

func intervalOf(lease time.Duration) time.Duration { return min(lease/10, 2*time.Second) }

// IsUp reports whether it is likely to answer.
func (m *Member) IsUp() bool {
	return !m.Lost && !m.Load.Stopped && m.Silent < max(4*intervalOf(m.Lease), time.Second)
}

// The anchors, besides one for each link.
const (
	Leader  = "leader"
	Volumes = "volumes"
	Builds  = "builds"
	// LinkPrefix comes before a link's name.
	LinkPrefix = "link:"
)

// Joining is what a node says of itself at its start.
type Joining struct {
	Name, DiskID, Address string
	Lease                 time.Duration
	Price                 float64
	// Changed is called after each write to what the nodes keep in memory.
	Changed func(context.Context)
}

// Store is the fleet's own part of the database. It acts for the node that has joined.
type Store interface {
	// JoinFleet first frees the records that the node still has from before it was lost.
	JoinFleet(ctx context.Context, joining Joining) (draining bool, err error)
	// RenewLease leaves the profile as it is if that is nil.
	RenewLease(ctx context.Context, load Load, profile *Profile) (lost bool, err error)
	// Members gives only those a Profile whose Revision is not in known.
	Members(ctx context.Context, known map[string]int64) ([]Member, error)
	// DeclareLost does nothing if the node's lease holds.
	DeclareLost(ctx context.Context, node string) (declared bool, err error)
	// FreeLost ends the running sandboxes of the lost nodes, or takes them back to their last pause, and leaves them without an owner.
	FreeLost(ctx context.Context) error
	SetDraining(ctx context.Context, draining bool) error
	// DropAnchors gives up those of links and builds.
	DropAnchors(ctx context.Context) error
	// RemoveNode takes only a lost one, and one with volumes only by force.
	RemoveNode(ctx context.Context, node string, force bool) error
	// LeaveFleet gives up the paused sandboxes that any node can resume, and the anchors that need no disk.
	LeaveFleet(ctx context.Context) error

	// Anchor returns the node that one names. If there is none, it is proposed, unless that is empty.
	Anchor(ctx context.Context, project, name, proposed string) (node string, err error)
	// MoveAnchor takes one of this node's.
	MoveAnchor(ctx context.Context, project, name, to string) error
	// VolumeHomes returns the projects that have volumes, by node.
	VolumeHomes(ctx context.Context) (map[string][]string, error)
	SetLeading(leading bool)
	Revisions(ctx context.Context) (map[string]int64, error)

	ClaimSandbox(ctx context.Context, id string) (sandbox.Record, error)
	ReleaseSandbox(ctx context.Context, id string) error
	SandboxesInTransit(ctx context.Context, before time.Time) ([]sandbox.Record, error)
	Steps(ctx context.Context, sandboxID string, from, limit int) ([]sandbox.Step, error)
}

// Depot is the fleet's bucket.
type Depot interface {
	Share(ctx context.Context, project string, snapshots ...string) error
	// CPUFeatures returns those that a shared snapshot's memory needs.
	CPUFeatures(ctx context.Context, snapshot string) ([]string, error)
	// Format returns the newest that any of some snapshots has, and at least 1.
	Format(ctx context.Context, snapshots []string) (int, error)
}

// VolumeHost moves a project's volumes.
type VolumeHost interface {
	Pack(project string, to io.Writer) error
	// Receive stores what Pack has written, for Adopt.
	Receive(project string, from io.Reader) error
	// Adopt takes up what it has received, once the anchor names this node.
	Adopt(ctx context.Context, project string) error
	Drop(project string) error
}

// Duty is work that only the leader does.
type Duty struct {
	Begin func(context.Context) error
	End   func()
}

// Config is what a Node is made from.
type Config struct {
	Options
	DiskID string
	// LinkKey is the same on all nodes, and known to nobody else.
	LinkKey []byte
	Store   Store
	Fence   *fence.Fence
	Log     *slog.Logger
}

// Parts are those of a server that are made after its node, since they need that.
type Parts struct {
	Sandboxes *sandbox.Manager
	Quotas    *quota.Ledger
	Profile   func() Profile
	// Reload has, by topic, what reads that anew.
	Reload map[string]func(context.Context) error
	Duties []Duty
}

// Node implements sandbox.Fleet.
type Node struct {
	Store
	config  Config
	parts   Parts
	depot   Depot
	volumes VolumeHost
	link    *link
	view    view
	lease   lease

	// term is held while the duties begin or end.
	term    sync.Mutex
	leading atomic.Bool
	// reloading guards revisions.
	reloading sync.Mutex
	revisions map[string]int64
	// leaving is draining that ends with the server.
	draining, leaving atomic.Bool
	// drain is held throughout one.
	drain sync.Mutex
	// arriving is shared while volumes come. arrivedAt is when some last did.
	arriving  sync.RWMutex
	arrivedAt atomic.Int64

	started chan struct{}
	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
}

// Join takes a lease. Start must be called soon after.
func Join(ctx context.Context, config Config) (_ *Node, err error) {
	n := &Node{Store: config.Store, config: config, started: make(chan struct{})}
	if n.link, err = listen(config); err != nil {
		return nil, err
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if n.revisions, err = config.Store.Revisions(ctx); err == nil { // Before the parts read them.
		err = n.join(ctx)
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) join(ctx context.Context) error {
	if err := n.config.Fence.Cap(fence.Now().Add(usable(n.config.Lease))); err != nil { // The last lease may have been longer.
		return err
	}
	draining, err := n.JoinFleet(ctx, Joining{Name: n.config.Name, DiskID: n.config.DiskID, Address: n.link.address, Lease: n.config.Lease, Price: n.config.Price, Changed: n.spread})
	n.draining.Store(draining)
	return err
}

// Attach gives it the parts that the manager needs it for, before that opens.
func (n *Node) Attach(depot Depot, volumes VolumeHost) { n.depot, n.volumes = depot, volumes }

// Start lets the sandboxes run, and serves the other nodes. The manager must have swept the machines that are no longer its own.
func (n *Node) Start(ctx context.Context, parts Parts, api http.Handler) error {
	n.parts = parts
	close(n.started)
	if err := n.renew(ctx); err != nil {
		return err
	} else if err := n.look(ctx); err != nil {
		return err
	}
	n.tasks.Go(func() { n.link.serve(n.linkRoutes(api)) })
	n.every(intervalOf(n.config.Lease), "renew the lease", n.renew)
	n.every(intervalOf(n.config.Lease), "follow the fleet", n.look)
	n.every(5*intervalOf(n.config.Lease), "finish what others have left", n.tend)
	return nil
}

func (n *Node) every(interval time.Duration, what string, job func(context.Context) error) {
	n.tasks.Go(func() {
		var complained time.Time
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
			case <-n.ctx.Done():
				return
			}
			if err := job(n.ctx); err != nil && n.ctx.Err() == nil && time.Since(complained) > time.Minute {
				complained = time.Now()
				n.config.Log.Error("could not "+what, "error", err)
			}
		}
	})
}

// Stop tells the others to send nothing more. The manager must have closed. Its running sandboxes have the rest of the lease.
func (n *Node) Stop() {
	n.Close()
	_ = n.setLeading(context.Background(), false) // Only a beginning can fail.
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	began := fence.Now()
	lost, err := n.RenewLease(ctx, Load{Capacity: n.parts.Sandboxes.Capacity(), Stopped: true}, nil)
	if err == nil && !lost {
		err = errors.Join(n.config.Fence.Extend(began.Add(usable(n.config.Lease))), n.LeaveFleet(ctx))
	}
	if err != nil {
		n.config.Log.Warn("the fleet has not been told that this node stops", "error", err)
	}
}

// Close is enough for one that has not started.
func (n *Node) Close() {
	n.cancel()
	n.link.close()
	n.tasks.Wait()
}

// Name implements sandbox.Fleet.
func (n *Node) Name() string { return n.config.Name }

// Share implements sandbox.Fleet.
func (n *Node) Share(ctx context.Context, project string, snapshots ...string) error {
	return n.depot.Share(ctx, project, snapshots...)
}

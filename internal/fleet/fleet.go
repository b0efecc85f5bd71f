// Package fleet owns a server's membership of a fleet: many nodes that share PostgreSQL and a bucket.
// It keeps the node's lease, chooses nodes for sandboxes, forwards requests, and carries calls between nodes.
//
// A node renews a lease in the database. With each renewal it reports its load, and it reads the other nodes' reports into its view.
// A node that cannot renew has its sandboxes frozen by package fence. Once its lease has run out, any other node declares it lost
// and frees its records.
//
// A placement pin is a row that ties something to one node: a project's volumes, its builds, or one of its private networks.
// The database decides every race for a pin, so there is no election. The leader, which does the work that only one node may do,
// is simply the node that has the leader's pin.
package fleet

import (
	"context"
	"log/slog"
	"net/http"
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
	// Listen is where the node serves the other nodes, and Address is where those reach it.
	Listen  string
	Address string
	Lease   time.Duration
	// Price is what the node costs for an hour.
	Price float64
}

// Limits on a lease.
const (
	DefaultLease = time.Minute
	MinLease     = 2 * time.Second
)

// Config is what a Node is made from.
type Config struct {
	Options
	// DiskID identifies the node's data directory.
	DiskID string
	// PeerKey is the same on all nodes, and known to nobody else.
	PeerKey []byte
	Store   Store
	Fence   Fence
	Log     *slog.Logger
}

// Parts are the parts of a server that are made after its Node, because they need the Node.
type Parts struct {
	Sandboxes Sandboxes
	Quotas    *quota.Tracker
	Profile   func() Profile
	// Reload has, for each topic that nodes keep in memory, the function that reads the topic from the database again.
	Reload      map[string]func(context.Context) error
	LeaderTasks []LeaderTask
}

// Node is this server as a member of a fleet. Its life is Join, Attach, Start and Stop.
type Node struct {
	config Config
	store  Store
	log    *slog.Logger
	// shared and volumes are set by Attach, and parts by Start.
	shared  SharedSnapshots
	volumes VolumeHost
	parts   Parts

	transport  *transport
	peers      peerClient
	view       view
	lease      lease
	leadership leadership
	reloader   reloader
	arrivals   arrivals

	// draining holds across restarts, and leaving ends with the server. Either makes the node take no more sandboxes.
	draining atomic.Bool
	leaving  atomic.Bool
	// drainMu is held throughout a drain.
	drainMu sync.Mutex

	started chan struct{}
	// ctx ends with Close, which then waits for tasks.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// Join takes a lease. Start must be called soon after, since only that begins to renew it.
func Join(ctx context.Context, config Config) (*Node, error) {
	transport, err := listen(config)
	if err != nil {
		return nil, err
	}
	n := newNode(config, transport)
	// The revisions are read before the server's parts read the topics, so that no change in between is missed.
	if err := n.reloader.readRevisions(ctx); err != nil {
		n.Close()
		return nil, err
	}
	if err := n.join(ctx); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func newNode(config Config, transport *transport) *Node {
	n := &Node{
		config:     config,
		store:      config.Store,
		log:        config.Log,
		transport:  transport,
		view:       view{store: config.Store},
		lease:      lease{duration: config.Lease, fence: config.Fence},
		leadership: leadership{store: config.Store},
		reloader:   reloader{store: config.Store},
		started:    make(chan struct{}),
	}
	n.peers = peerClient{transport: transport, view: &n.view, lease: &n.lease, log: n.log}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

func (n *Node) join(ctx context.Context) error {
	// The last server on this data directory may have had a longer lease.
	if err := n.config.Fence.Cap(n.lease.expiry(fence.Now())); err != nil {
		return err
	}
	draining, err := n.store.JoinFleet(ctx, Joining{
		Name:    n.config.Name,
		DiskID:  n.config.DiskID,
		Address: n.transport.address,
		Lease:   n.config.Lease,
		Price:   n.config.Price,
		Changed: n.broadcastReload,
	})
	n.draining.Store(draining)
	return err
}

// Attach gives the node what it needs to serve the sandboxes' life cycle. It must be called before that opens.
func (n *Node) Attach(shared SharedSnapshots, volumes VolumeHost) {
	n.shared = shared
	n.volumes = volumes
}

// Start lets the sandboxes run, and serves the other nodes. The requests that those forward go to api.
// The machines that are no longer this node's must have been swept.
func (n *Node) Start(ctx context.Context, parts Parts, api http.Handler) error {
	n.parts = parts
	n.leadership.tasks = parts.LeaderTasks
	n.reloader.readers = parts.Reload
	close(n.started)
	if err := n.renew(ctx); err != nil {
		return err
	}
	if err := n.follow(ctx); err != nil {
		return err
	}
	n.tasks.Go(func() { n.transport.serve(n.peerHandler(api)) })
	interval := renewalInterval(n.config.Lease)
	n.tasks.Go(func() { n.repeat(interval, "renew the lease", n.renew) })
	n.tasks.Go(func() { n.repeat(interval, "follow the fleet", n.follow) })
	n.tasks.Go(func() { n.repeat(5*interval, "finish what others have left", n.finishAbandoned) })
	return nil
}

// repeat runs a job at each interval until the node closes. It logs at most one failure a minute.
func (n *Node) repeat(interval time.Duration, what string, job func(context.Context) error) {
	var loggedAt time.Time
	ticks := time.Tick(interval)
	for {
		select {
		case <-ticks:
		case <-n.ctx.Done():
			return
		}
		err := job(n.ctx)
		if err != nil && n.ctx.Err() == nil && time.Since(loggedAt) > time.Minute {
			loggedAt = time.Now()
			n.log.Error("could not "+what, "error", err)
		}
	}
}

// Stop tells the other nodes to send nothing more. The sandboxes' life cycle must have closed.
// Running sandboxes have the rest of the lease, in which the next server can take them over.
func (n *Node) Stop() {
	n.Close()
	n.leadership.resign()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := n.reportStopped(ctx); err != nil {
		n.log.Warn("the fleet has not been told that this node stops", "error", err)
	}
}

// Close ends the node's background work and its transport. It is enough for a node that has not started.
func (n *Node) Close() {
	n.cancel()
	n.transport.close()
	n.tasks.Wait()
}

// Name returns this node's name.
func (n *Node) Name() string { return n.config.Name }

// Share returns once any node can load some snapshots.
func (n *Node) Share(ctx context.Context, project string, snapshots ...string) error {
	return n.shared.Share(ctx, project, snapshots...)
}

// ClaimSandbox makes this node the owner of a paused sandbox that has none. It returns the record, whoever owns it.
func (n *Node) ClaimSandbox(ctx context.Context, id string) (sandbox.Record, error) {
	return n.store.ClaimSandbox(ctx, id)
}

// ReleaseSandbox leaves a paused sandbox of this node's without an owner.
func (n *Node) ReleaseSandbox(ctx context.Context, id string) error {
	return n.store.ReleaseSandbox(ctx, id)
}

// SandboxesInTransit returns the sandboxes that a migration has left paused before a time, with this node or with none.
func (n *Node) SandboxesInTransit(ctx context.Context, before time.Time) ([]sandbox.Record, error) {
	return n.store.SandboxesInTransit(ctx, before)
}

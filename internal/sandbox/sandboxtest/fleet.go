package sandboxtest

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/monitor"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// Fleet is two nodes in one process, which share a database and a bucket.
//
// It stands in for package fleet and for PostgreSQL. So it has no leases, and it pins nothing to a node.
type Fleet struct {
	// A is the leader, and so holds the groups.
	A, B *Node

	t      T
	owners *owners
}

// RunFleet runs a test on a new fleet, with a fake clock.
func RunFleet(t *testing.T, test func(t *testing.T, f *Fleet), options ...Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, NewFleet(t, options...))
	})
}

// NewFleet starts two nodes. It must be called in a bubble of testing/synctest.
func NewFleet(t T, options ...Option) *Fleet {
	t.Helper()
	db := OpenDatabase(t)
	f := &Fleet{t: t, owners: newOwners()}
	bucket := new(Bucket)
	join := func(name string) *Node {
		n := newNode(t, db, options)
		records := nodeStore{Store: db.Sandboxes, owners: f.owners, node: name}
		n.records = records
		n.member = &member{fleet: f, name: name, node: n, records: records}
		n.Backend.bucket = bucket
		return n
	}
	f.A = join("a")
	f.B = join("b")
	f.A.Start()
	f.B.Start()
	Must(t, f.A.Groups.HoldAll(t.Context()))
	return f
}

// Nodes returns both.
func (f *Fleet) Nodes() []*Node { return []*Node{f.A, f.B} }

// Node returns nil for a name that neither has.
func (f *Fleet) Node(name string) *Node {
	for _, n := range f.Nodes() {
		if n.Name() == name {
			return n
		}
	}
	return nil
}

// Owner returns the node that has a sandbox, or nil if neither has.
func (f *Fleet) Owner(id string) *Node { return f.Node(f.A.Record(id).Node) }

// SetDraining has a node take no more sandboxes, or take them again. It moves none.
func (n *Node) SetDraining(draining bool) { n.member.draining.Store(draining) }

// Request serves a request for a sandbox that has arrived at one node, as the API does: it finds the node
// that is to serve the request, and calls serve with that one. Like a client, it tries again while the
// sandbox is moving.
func (f *Fleet) Request(entry *Node, id string, serve func(n *Node) error) error {
	const attempts = 20
	var err error
	for range attempts {
		err = f.forward(entry, id, serve)
		if !errdefs.Is(err, errdefs.Stopping) {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
	return err
}

func (f *Fleet) forward(n *Node, id string, serve func(n *Node) error) error {
	const maxHops = 3
	for hops := range maxHops {
		server := n.member.server.Load()
		if server == nil {
			return errStopped(n.Name())
		}
		next, done, err := server.coordinator.Locate(f.t.Context(), Project, id, hops > 0)
		if err != nil {
			return err
		}
		if next == n.Name() {
			defer done()
			return serve(n)
		}
		n = f.Node(next)
	}
	return errdefs.New(errdefs.Stopping, "the request's sandbox is moving between nodes")
}

// Shell runs a line in a sandbox through one node, wherever the sandbox is.
func (f *Fleet) Shell(entry *Node, id, line string) string {
	f.t.Helper()
	output, err := f.TryShell(entry, id, line)
	Must(f.t, err)
	return output
}

// TryShell is Shell for a test that expects a failure, or that calls it beside other work.
func (f *Fleet) TryShell(entry *Node, id, line string) (output string, err error) {
	err = f.Request(entry, id, func(n *Node) (err error) {
		output, err = n.TryShell(id, line)
		return err
	})
	return output, err
}

func errStopped(node string) *errdefs.Error {
	return errdefs.New(errdefs.Stopping, "the server of node %s has stopped", node)
}

// server is what the other node can reach of a node's server.
type server struct {
	coordinator *coordinator.Coordinator
	monitor     *monitor.Monitor
}

// member implements coordinator.Fleet. It is the fleet as one node sees it.
type member struct {
	fleet   *Fleet
	name    string
	node    *Node
	records nodeStore
	// server is nil while the other node cannot call this one.
	server   atomic.Pointer[server]
	draining atomic.Bool
}

func (m *member) Name() string     { return m.name }
func (m *member) Draining() bool   { return m.draining.Load() }
func (*member) LeaseInDoubt() bool { return false }
func (*member) Reads(string) int   { return snapshot.Version }

func (*member) PinnedNode(context.Context, coordinator.Requirements) (string, error) { return "", nil }

func (*member) Format(context.Context, coordinator.States) (int, error) { return snapshot.Version, nil }

// Candidates prefers this node.
func (m *member) Candidates(_ context.Context, need coordinator.Requirements) ([]string, error) {
	var names []string
	for _, n := range m.fleet.Nodes() {
		server := n.member.server.Load()
		if server == nil || n.member.Draining() {
			continue
		}
		capacity := server.monitor.Capacity()
		if capacity.HasRoom(need.Resources) {
			names = append(names, n.Name())
		}
	}
	if slices.Index(names, m.name) > 0 {
		slices.Reverse(names)
	}
	return names, nil
}

// Send passes the request and its response through JSON, and keeps of an error only what the real transport keeps.
// If "Fleet.Send" is made to fail, the request does not arrive. If "Fleet.Response" is, the response does not.
func (m *member) Send(ctx context.Context, node string, request coordinator.PeerRequest) (coordinator.PeerResponse, error) {
	var none coordinator.PeerResponse
	noAnswer := errdefs.New(errdefs.Stopping, "node %s does not answer", node)
	if m.node.Faults.enter("Fleet.Send") != nil {
		return none, &sandbox.Declined{Why: noAnswer}
	}
	server := m.fleet.Node(node).member.server.Load()
	if server == nil {
		return none, &sandbox.Declined{Why: errStopped(node)}
	}

	response, err := server.coordinator.ServePeer(ctx, throughJSON(request))

	if m.node.Faults.enter("Fleet.Response") != nil {
		return none, noAnswer
	}
	if _, isDeclined := errors.AsType[*sandbox.Declined](err); isDeclined {
		return none, &sandbox.Declined{Why: throughJSON(errdefs.From(err))}
	}
	if err != nil {
		return none, throughJSON(errdefs.From(err))
	}
	return throughJSON(response), nil
}

func throughJSON[Message any](sent Message) Message {
	var received Message
	encoded, err := json.Marshal(sent)
	if err != nil {
		panic(err)
	}
	if err := json.Unmarshal(encoded, &received); err != nil {
		panic(err)
	}
	return received
}

func (m *member) Share(_ context.Context, _ string, snapshots ...string) error {
	return m.node.Backend.Share(snapshots...)
}

func (m *member) ClaimSandbox(ctx context.Context, id string) (sandbox.Record, error) {
	if err := m.node.Faults.enter("Fleet.ClaimSandbox"); err != nil {
		return sandbox.Record{}, err
	}
	return m.records.changeOwner(ctx, id, "", m.name)
}

func (m *member) ReleaseSandbox(ctx context.Context, id string) error {
	if err := m.node.Faults.enter("Fleet.ReleaseSandbox"); err != nil {
		return err
	}
	_, err := m.records.changeOwner(ctx, id, m.name, "")
	return err
}

func (m *member) SandboxesInTransit(ctx context.Context, before time.Time) ([]sandbox.Record, error) {
	paused, err := m.records.Sandboxes(ctx, sandbox.Query{State: sandbox.Paused})
	var found []sandbox.Record
	for _, record := range paused {
		isOurs := record.Node == m.name || (record.Node == "" && m.node == m.fleet.A)
		if isOurs && record.Cause == sandbox.Moved && record.PausedAt.Before(before) {
			found = append(found, record)
		}
	}
	return found, err
}

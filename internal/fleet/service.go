package fleet

import (
	"context"
	"net/http"

	"ramet/internal/sys/errdefs"
)

// Service is what the API needs of a fleet. A server has either a Node or a SingleMachine, so no caller asks whether there is a fleet.
type Service interface {
	// Name returns this node's name, which is empty on a single machine.
	Name() string
	// Front returns a handler that gives each request to local, or forwards it to the node that locate finds.
	Front(locate func(*http.Request) Target, local http.Handler) http.Handler
	// IsFirstRelease reports whether a node is known to run release 0.1.0.
	IsFirstRelease(node string) bool
	// CheckBackup returns an error unless the server's data directory holds all that a backup needs.
	CheckBackup() error

	// Nodes returns all nodes, sorted by name.
	Nodes(ctx context.Context) ([]NodeStatus, error)
	// OtherNodes returns the names of the other nodes that are not lost, sorted. A single machine has none.
	OtherNodes(ctx context.Context) ([]string, error)
	// DrainNode has a node take no more sandboxes, and migrates those that it has. Front must have routed the call to that node.
	DrainNode(ctx context.Context, name string) (Drained, error)
	// UndrainNode has a node take sandboxes again. Front must have routed the call to that node.
	UndrainNode(ctx context.Context, name string) error
	// RemoveNode forgets a lost node. A node that has volumes is removed only with force.
	RemoveNode(ctx context.Context, name string, force bool) error
}

// NodeStatus is a node's last report, and the projects whose volumes are on its disk.
type NodeStatus struct {
	Member
	Volumes []string
}

// CheckBackup implements Service.
func (n *Node) CheckBackup() error {
	return errdefs.New(errdefs.Conflict, "a fleet's data is in its database and its bucket; back those up")
}

// Nodes implements Service.
func (n *Node) Nodes(ctx context.Context) ([]NodeStatus, error) {
	members, err := n.view.refresh(ctx)
	if err != nil {
		return nil, err
	}
	volumes, err := n.store.VolumeHomes(ctx)
	if err != nil {
		return nil, err
	}
	nodes := make([]NodeStatus, len(members))
	for i, member := range members {
		nodes[i] = NodeStatus{Member: member, Volumes: volumes[member.Name]}
	}
	return nodes, nil
}

// OtherNodes implements Service.
func (n *Node) OtherNodes(ctx context.Context) ([]string, error) {
	members, err := n.view.refresh(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, member := range members {
		if !member.Lost && member.Name != n.Name() {
			names = append(names, member.Name)
		}
	}
	return names, nil
}

// RemoveNode implements Service.
func (n *Node) RemoveNode(ctx context.Context, name string, force bool) error {
	return n.store.RemoveNode(ctx, name, force)
}

// SingleMachine is the Service of a server that is in no fleet.
type SingleMachine struct{}

var errNoFleet = errdefs.New(errdefs.Conflict, "this server is a single machine; with --database and --bucket it is a node of a fleet")

// Name implements Service.
func (SingleMachine) Name() string { return "" }

// Front implements Service.
func (SingleMachine) Front(_ func(*http.Request) Target, local http.Handler) http.Handler {
	return local
}

// IsFirstRelease implements Service.
func (SingleMachine) IsFirstRelease(string) bool { return false }

// CheckBackup implements Service.
func (SingleMachine) CheckBackup() error { return nil }

// Nodes implements Service.
func (SingleMachine) Nodes(context.Context) ([]NodeStatus, error) { return nil, errNoFleet }

// OtherNodes implements Service.
func (SingleMachine) OtherNodes(context.Context) ([]string, error) { return nil, nil }

// DrainNode implements Service.
func (SingleMachine) DrainNode(context.Context, string) (Drained, error) {
	return Drained{}, errNoFleet
}

// UndrainNode implements Service.
func (SingleMachine) UndrainNode(context.Context, string) error { return errNoFleet }

// RemoveNode implements Service.
func (SingleMachine) RemoveNode(context.Context, string, bool) error { return errNoFleet }

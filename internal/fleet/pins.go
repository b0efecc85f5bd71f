package fleet

import (
	"context"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/sys/errdefs"
)

// The names of placement pins, as the database stores them. The leader's belongs to no project.
const (
	Leader  = "leader"
	Volumes = "volumes"
	Builds  = "builds"
	// LinkPrefix comes before the name of a private network.
	LinkPrefix = "link:"
)

// PinnedNode returns the node that a sandbox's volumes or private network pin it to, if any. A network that has no pin gets one.
// It returns an errdefs.Invalid error if that node cannot read the sandbox's states.
func (n *Node) PinnedNode(ctx context.Context, need coordinator.Requirements) (string, error) {
	var node string
	var err error
	if need.Volumes {
		node, err = n.findPin(ctx, need.Project, Volumes)
		if err != nil {
			return "", err
		}
	}
	if need.Link != "" {
		node, err = n.pinNetwork(ctx, need, node)
		if err != nil {
			return "", err
		}
	}
	if err := n.checkPinnedNodeReads(ctx, node, need); err != nil {
		return "", err
	}
	return node, nil
}

// pinNetwork returns the node of a sandbox's private network. volumesNode is empty if the sandbox needs no volumes.
func (n *Node) pinNetwork(ctx context.Context, need coordinator.Requirements, volumesNode string) (string, error) {
	pin := LinkPrefix + need.Link
	node, err := n.store.Pin(ctx, need.Project, pin, volumesNode)
	if err == nil && node == "" {
		node, err = n.store.Pin(ctx, need.Project, pin, n.nearest(ctx, need))
	}
	if err != nil {
		return "", err
	}
	if volumesNode != "" && node != volumesNode {
		return "", errdefs.New(errdefs.Conflict, "the link %s is on node %s, and the project's volumes are on %s; let a sandbox with volumes be a link's first", need.Link, node, volumesNode)
	}
	return node, nil
}

// findPin returns the node that a pin names, or nothing if there is no such pin.
// If that is this node, the node is ready for the pin's requests.
func (n *Node) findPin(ctx context.Context, project, name string) (string, error) {
	node, err := n.store.Pin(ctx, project, name, "")
	if err != nil {
		return "", err
	}
	return node, n.applyPin(ctx, project, name, node)
}

// ensurePin is findPin, but first makes the pin if there is none and this node holds its lease.
func (n *Node) ensurePin(ctx context.Context, project, name string) (string, error) {
	node, err := n.store.Pin(ctx, project, name, "")
	if err == nil && node == "" && n.lease.isHeld() {
		node, err = n.store.Pin(ctx, project, name, n.proposeFor(ctx, name))
	}
	if err != nil {
		return "", err
	}
	return node, n.applyPin(ctx, project, name, node)
}

// proposeFor returns the node that should get a new pin. The leader needs no room for sandboxes.
func (n *Node) proposeFor(ctx context.Context, pin string) string {
	if pin == Leader {
		return n.Name()
	}
	return n.nearest(ctx, coordinator.Requirements{})
}

// applyPin brings this node into line with what the database says of a pin.
func (n *Node) applyPin(ctx context.Context, project, name, node string) error {
	isHere := node == n.Name()
	switch {
	case name == Leader && isHere:
		return n.leadership.assume(ctx, n.ctx)
	case name == Leader:
		n.leadership.resign()
	case name == Volumes && isHere:
		return n.volumes.Adopt(ctx, project)
	}
	return nil
}

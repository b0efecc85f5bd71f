package coordinator

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/storage/snapshot"
)

// PeerRequest is how a call travels to another node. Only one field of the second group is set.
// Nodes of different releases exchange it as JSON, so its fields keep their names there.
type PeerRequest struct {
	Project string
	// ID is the sandbox's, if the call has one.
	ID        string         `json:",omitempty"`
	FilesOnly bool           `json:",omitempty"`
	Access    sandbox.Access `json:",omitzero"`
	Attempt   string         `json:",omitempty"`
	// BindsSecrets is that of the network in Create.
	BindsSecrets bool `json:",omitempty"`
	// Reads is the newest format of snapshots that the caller reads. A caller that does not say reads the first.
	Reads int `json:",omitempty"`

	Create        *sandbox.CreateRequest `json:",omitempty"`
	StartChildren *sandbox.ForkBatch     `json:"Sprout,omitempty"`
	Capture       bool                   `json:",omitempty"`
	Step          *int                   `json:",omitempty"`
	Release       bool                   `json:",omitempty"`
	Accept        bool                   `json:"Arrive,omitempty"`
	Delete        bool                   `json:",omitempty"`
	PromoteInto   string                 `json:",omitempty"`
}

// PeerResponse is how a call's result travels back.
type PeerResponse struct {
	Records []sandbox.Record `json:",omitempty"`
	// Snapshot names a state that is lent.
	Snapshot string       `json:",omitempty"`
	Step     sandbox.Step `json:",omitzero"`
	// Owner says that nothing was done, since that node owns the sandbox.
	Owner string `json:",omitempty"`
}

func (r PeerResponse) record() sandbox.Record {
	if len(r.Records) == 0 {
		return sandbox.Record{}
	}
	return r.Records[0]
}

// peer has a typed method for each call that a node can be asked. That node may be this one.
type peer struct {
	local *Coordinator
	node  string
}

func (c *Coordinator) peer(node string) peer {
	return peer{local: c, node: node}
}

// create makes a sandbox, or declines if the node has no room.
func (p peer) create(ctx context.Context, project string, request sandbox.CreateRequest) (sandbox.Record, error) {
	response, err := p.call(ctx, PeerRequest{
		Project:      project,
		Create:       &request,
		Access:       request.Access,
		Attempt:      request.Attempt.ID,
		BindsSecrets: request.Network.BindsSecrets,
	})
	return response.record(), err
}

// startChildren starts as many of a batch's children as the node has room for.
func (p peer) startChildren(ctx context.Context, batch sandbox.ForkBatch) ([]sandbox.Record, error) {
	response, err := p.call(ctx, PeerRequest{Project: batch.Parent.Project, StartChildren: &batch})
	return response.Records, err
}

// release has the node pause a sandbox and give it up.
func (p peer) release(ctx context.Context, project, id string) (sandbox.Record, error) {
	response, err := p.call(ctx, PeerRequest{Project: project, ID: id, Release: true})
	return response.record(), err
}

// accept has the node resume a migrating sandbox, or decline it.
func (p peer) accept(ctx context.Context, project, id string) error {
	_, err := p.call(ctx, PeerRequest{Project: project, ID: id, Accept: true})
	return err
}

// borrow makes a call that is answered with a lent state.
func (p peer) borrow(ctx context.Context, request PeerRequest, content sandbox.Content) (snapshots.Captured, error) {
	request.Reads = snapshot.Version
	request.FilesOnly = content == sandbox.FilesOnly
	response, err := p.call(ctx, request)
	if err != nil {
		return snapshots.Captured{}, err
	}
	saved, err := p.local.lender.borrow(response.Snapshot, content)
	if err != nil {
		return snapshots.Captured{}, err
	}
	return snapshots.Captured{Record: response.record(), Saved: saved, Step: response.Step}, nil
}

func (p peer) call(ctx context.Context, request PeerRequest) (response PeerResponse, err error) {
	if p.node == p.local.Node() {
		response, err = p.local.ServePeer(ctx, request)
	} else {
		response, err = p.local.Fleet.Send(ctx, p.node, request)
	}
	if response.Owner != "" {
		return PeerResponse{}, sandbox.OwnedElsewhere{Node: response.Owner}
	}
	return response, err
}

// CaptureOn implements snapshots.Cluster.
func (c *Coordinator) CaptureOn(ctx context.Context, node, project, id string, content sandbox.Content) (snapshots.Captured, error) {
	return c.peer(node).borrow(ctx, PeerRequest{Project: project, ID: id, Capture: true}, content)
}

// LoadStepOn implements snapshots.Cluster.
func (c *Coordinator) LoadStepOn(ctx context.Context, node, project, id string, number int, content sandbox.Content) (snapshots.Captured, error) {
	return c.peer(node).borrow(ctx, PeerRequest{Project: project, ID: id, Step: &number}, content)
}

// DeleteOn implements lifecycle.Cluster.
func (c *Coordinator) DeleteOn(ctx context.Context, node, project, id string) error {
	_, err := c.peer(node).call(ctx, PeerRequest{Project: project, ID: id, Delete: true})
	return err
}

// PromoteOn implements branch.Cluster.
func (c *Coordinator) PromoteOn(ctx context.Context, node string, child, ancestor sandbox.Record) (sandbox.Record, error) {
	response, err := c.peer(node).call(ctx, PeerRequest{Project: child.Project, ID: child.ID, PromoteInto: ancestor.ID})
	return response.record(), err
}

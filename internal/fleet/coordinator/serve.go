package coordinator

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/snapshots"
	"ramet/internal/sys/errdefs"
)

// ServePeer does what another node has asked for.
func (c *Coordinator) ServePeer(ctx context.Context, request PeerRequest) (PeerResponse, error) {
	ctx, done, err := c.engine.Tasks.BeginRequest(ctx)
	if err != nil {
		return PeerResponse{}, sandbox.Decline(err)
	}
	defer done()
	response, err := c.dispatch(ctx, request)
	if owner, isElsewhere := sandbox.OwnerIn(err); isElsewhere { // An error's type does not cross the transport.
		return PeerResponse{Owner: owner}, nil
	}
	return response, err
}

func (c *Coordinator) dispatch(ctx context.Context, r PeerRequest) (PeerResponse, error) {
	switch {
	case r.Create != nil:
		return withRecord(c.serveCreate(ctx, r))
	case r.StartChildren != nil:
		children, err := c.startOverflow(ctx, *r.StartChildren)
		return PeerResponse{Records: children}, err
	case r.Capture || r.Step != nil:
		return c.serveState(ctx, r)
	case r.Release:
		return withRecord(c.serveRelease(ctx, r))
	case r.Accept:
		return withRecord(c.accept(ctx, r.Project, r.ID))
	case r.Delete:
		return PeerResponse{}, c.engine.Lifecycle.Delete(ctx, r.Project, r.ID)
	case r.PromoteInto != "":
		return withRecord(c.engine.Branches.Promote(ctx, r.Project, r.ID, r.PromoteInto))
	}
	return PeerResponse{}, errdefs.New(errdefs.Unavailable, "node %s is too old for what another has asked of it", c.Node())
}

func withRecord(record sandbox.Record, err error) (PeerResponse, error) {
	return PeerResponse{Records: []sandbox.Record{record}}, err
}

func (c *Coordinator) serveCreate(ctx context.Context, r PeerRequest) (sandbox.Record, error) {
	request := *r.Create
	request.Access = r.Access
	request.Attempt = sandbox.Attempt{ID: r.Attempt}
	return c.engine.Lifecycle.CreateHere(ctx, r.Project, request, admission.Decline)
}

func (c *Coordinator) serveRelease(ctx context.Context, r PeerRequest) (sandbox.Record, error) {
	reopen := c.gates.close(ctx, r.ID)
	defer reopen()
	return c.pauseAndRelease(ctx, r.Project, r.ID, "another node has asked for it")
}

// serveState lends a sandbox's present state, or one of its steps.
func (c *Coordinator) serveState(ctx context.Context, r PeerRequest) (_ PeerResponse, err error) {
	content := sandbox.Content(r.FilesOnly)
	var state snapshots.Captured
	if r.Capture {
		state, err = c.engine.Snapshots.Capture(ctx, r.Project, r.ID, content)
	} else {
		state, err = c.engine.Snapshots.LoadStep(ctx, r.Project, r.ID, *r.Step, content)
	}
	if err != nil {
		return PeerResponse{}, err
	}
	defer state.Saved.Close()
	lent, err := c.lend(state, content, max(r.Reads, 1))
	if err != nil {
		return PeerResponse{}, err
	}
	return PeerResponse{Records: []sandbox.Record{state.Record}, Snapshot: lent, Step: state.Step}, nil
}

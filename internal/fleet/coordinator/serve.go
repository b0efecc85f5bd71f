package coordinator

import (
	"context"
	"time"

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
	response, err := peerServer{local: c}.dispatch(ctx, request)
	if owner, isElsewhere := sandbox.OwnerIn(err); isElsewhere { // An error's type does not cross the transport.
		return PeerResponse{Owner: owner}, nil
	}
	return response, err
}

// acceptTimeout is how long an offered sandbox's lock is waited for.
const acceptTimeout = 10 * time.Second

// peerServer has a method for each call that peer can make.
type peerServer struct {
	local *Coordinator
}

func (s peerServer) dispatch(ctx context.Context, r PeerRequest) (PeerResponse, error) {
	switch {
	case r.Create != nil:
		return withRecord(s.create(ctx, r))
	case r.StartChildren != nil:
		children, err := s.startChildren(ctx, *r.StartChildren)
		return PeerResponse{Records: children}, err
	case r.Capture || r.Step != nil:
		return s.lendState(ctx, r)
	case r.Release:
		return withRecord(s.release(ctx, r))
	case r.Accept:
		return withRecord(s.accept(ctx, r.Project, r.ID))
	case r.Delete:
		return PeerResponse{}, s.local.engine.Lifecycle.Delete(ctx, r.Project, r.ID)
	case r.PromoteInto != "":
		return withRecord(s.local.engine.Branches.Promote(ctx, r.Project, r.ID, r.PromoteInto))
	}
	return PeerResponse{}, errdefs.New(errdefs.Unavailable, "node %s is too old for what another has asked of it", s.local.Node())
}

func withRecord(record sandbox.Record, err error) (PeerResponse, error) {
	return PeerResponse{Records: []sandbox.Record{record}}, err
}

func (s peerServer) create(ctx context.Context, r PeerRequest) (sandbox.Record, error) {
	request := *r.Create
	request.Access = r.Access
	request.Attempt = sandbox.Attempt{ID: r.Attempt}
	request.Network.BindsSecrets = r.BindsSecrets
	return s.local.engine.Lifecycle.CreateHere(ctx, r.Project, request, admission.Decline)
}

func (s peerServer) release(ctx context.Context, r PeerRequest) (sandbox.Record, error) {
	reopen := s.local.gates.close(ctx, r.ID)
	defer reopen()
	return s.local.pauseAndRelease(ctx, r.Project, r.ID, "another node has asked for it")
}

// lendState lends a sandbox's present state, or one of its steps.
func (s peerServer) lendState(ctx context.Context, r PeerRequest) (_ PeerResponse, err error) {
	content := sandbox.Content(r.FilesOnly)
	var state snapshots.Captured
	if r.Capture {
		state, err = s.local.engine.Snapshots.Capture(ctx, r.Project, r.ID, content)
	} else {
		state, err = s.local.engine.Snapshots.LoadStep(ctx, r.Project, r.ID, *r.Step, content)
	}
	if err != nil {
		return PeerResponse{}, err
	}
	defer state.Saved.Close()
	lent, err := s.local.lender.lend(state, content, max(r.Reads, 1))
	if err != nil {
		return PeerResponse{}, err
	}
	return PeerResponse{Records: []sandbox.Record{state.Record}, Snapshot: lent, Step: state.Step}, nil
}

// accept resumes an offered sandbox, or declines it at once. The node that offers it
// may be draining, and must not wait for room that comes only with its own replacement.
func (s peerServer) accept(ctx context.Context, project, id string) (sandbox.Record, error) {
	if err := s.checkNotBusy(ctx, project, id); err != nil {
		return sandbox.Record{}, err
	}
	record, err := s.local.engine.Lifecycle.ResumeIfMigrating(ctx, project, id, admission.Decline)
	if !sandbox.IsDeclined(err) {
		return record, err
	}
	if err := s.local.Release(ctx, id); err != nil {
		return sandbox.Record{}, err
	}
	return sandbox.Record{}, err
}

// checkNotBusy says that this node has the sandbox if a request holds its lock for long. That request may be waiting for room.
func (s peerServer) checkNotBusy(ctx context.Context, project, id string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, acceptTimeout, sandbox.OwnedElsewhere{Node: s.local.Node()})
	defer cancel()
	unlock, err := s.local.engine.Sandboxes.Lock(ctx, project, id)
	if err != nil {
		return err
	}
	unlock()
	return nil
}

// startChildren starts as many of another node's children as this one has room for.
func (s peerServer) startChildren(ctx context.Context, batch sandbox.ForkBatch) ([]sandbox.Record, error) {
	if err := s.local.engine.Pools.Ready(); err != nil {
		return nil, sandbox.Decline(err)
	}
	if err := s.local.engine.Pools.Runtime.Offer(ctx, batch.Parent.Isolation); err != nil {
		return nil, sandbox.Decline(err)
	}
	reservations, err := s.local.reserveUpTo(batch.Parent, batch.Request.Count-batch.First)
	if err != nil || len(reservations) == 0 {
		return nil, err
	}
	defer reservations.Release()
	saved, err := s.local.lender.borrow(batch.Lent, sandbox.WithMemory)
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	return s.local.engine.Branches.StartChildren(ctx, batch, saved, reservations)
}

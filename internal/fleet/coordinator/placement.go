package coordinator

import (
	"context"
	"errors"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// Place implements lifecycle.Cluster. It leaves most checks to the node that it chooses.
func (c *Coordinator) Place(ctx context.Context, project string, request sandbox.CreateRequest) (sandbox.Record, error) {
	ctx, done, err := c.engine.Tasks.BeginRequest(ctx)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer done()
	record, found, err := c.engine.Lifecycle.EarlierCreate(ctx, project, request)
	if found || err != nil { // A repetition needs no room.
		return record, err
	}
	need, err := c.requirementsToCreate(ctx, project, request)
	if err != nil {
		return sandbox.Record{}, err
	}
	err = c.place(ctx, need, request.QueueTimeout(c.Limits), func(node string) (err error) {
		record, err = c.peer(node).create(ctx, project, request)
		return err
	})
	if errdefs.Is(err, errdefs.Conflict) { // A repetition may have gone to another node, and won.
		if earlier, found, _ := c.engine.Lifecycle.EarlierCreate(ctx, project, request); found {
			return earlier, nil
		}
	}
	return record, err
}

// place gives try each candidate, until one does not decline. While all do, it waits for room.
func (c *Coordinator) place(ctx context.Context, need Requirements, timeout time.Duration, try func(node string) error) error {
	deadline := time.Now().Add(timeout)
	isCounted := false
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		isFinal, err := c.tryCandidates(ctx, need, try)
		if isFinal {
			return err
		}
		if time.Now().After(deadline) {
			return errdefs.New(errdefs.Unavailable, "no node had room for %v: %v", timeout, err)
		}
		if !isCounted {
			uncount, err := c.engine.Admission.NoteUnplaced(need.Project, need.Resources)
			if err != nil {
				return err
			}
			defer uncount()
			isCounted = true
		}
		if err := tasks.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

var errNoCandidate = errors.New("all that could run it are full, draining or down")

// tryCandidates makes one round. Unless its result is final, the error says why no node has taken the sandbox.
func (c *Coordinator) tryCandidates(ctx context.Context, need Requirements, try func(node string) error) (isFinal bool, err error) {
	nodes, err := c.Fleet.Candidates(ctx, need)
	if err != nil {
		nodeMayCome := c.Limits.AwaitNodes && errdefs.Is(err, errdefs.Invalid)
		return !nodeMayCome, err
	}
	if len(nodes) == 0 {
		return false, errNoCandidate
	}
	var neverFits []error
	for _, node := range nodes {
		err = try(node)
		if !sandbox.IsDeclined(err) {
			return true, err
		}
		if errdefs.Is(err, errdefs.Invalid) {
			neverFits = append(neverFits, errdefs.From(err))
		}
	}
	if len(neverFits) == len(nodes) {
		return true, neverFits[0]
	}
	return false, err
}

// ReserveToResume implements lifecycle.Cluster.
func (c *Coordinator) ReserveToResume(ctx context.Context, paused sandbox.Record, whenFull admission.WhenFull) (*admission.Reservation, error) {
	need := requirementsOf(paused)
	reserve := c.engine.Admission.ReserveNow
	if paused.IsMigrating() || need.HasAffinity() { // A drain must not strand what it could not move.
		reserve = c.engine.Admission.ReserveEvenIfDraining
	}
	reservation, err := reserve(paused.Project, paused.Resources)
	if !sandbox.IsDeclined(err) || whenFull == admission.Decline {
		return reservation, err
	}

	err = c.place(ctx, need, c.Limits.QueueTimeout, func(node string) (err error) {
		if node == c.Node() {
			reservation, err = reserve(paused.Project, paused.Resources)
			return err
		}
		_, err = c.releaseLocked(ctx, paused)
		return err
	})
	if err == nil && reservation == nil { // It was given up for another node.
		return nil, sandbox.Decline(sandbox.ErrMigrating)
	}
	return reservation, err
}

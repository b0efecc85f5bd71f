package coordinator

import (
	"context"
	"slices"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

// Locate returns the node that is to serve a request for a sandbox. If that is this node, the caller must call leave afterwards.
// project is needed only for a name. forwarded says that another node has chosen this one.
func (c *Coordinator) Locate(ctx context.Context, project, idOrName string, forwarded bool) (node string, leave func(), err error) {
	id, err := c.engine.Sandboxes.Resolve(ctx, project, idOrName)
	if errdefs.Is(err, errdefs.NotFound) {
		return c.Node(), func() {}, nil
	}
	if err != nil {
		return "", nil, err
	}
	leave, err = c.gates.enter(ctx, id)
	if err != nil {
		return "", nil, err
	}
	node, err = locator{local: c}.nodeOf(ctx, id, forwarded)
	if err != nil || node != c.Node() {
		leave()
	}
	return node, leave, err
}

// locator finds the node of a running sandbox, and chooses one for a paused sandbox.
type locator struct {
	local *Coordinator
}

func (l locator) nodeOf(ctx context.Context, id string, forwarded bool) (string, error) {
	record, err := l.local.engine.Sandboxes.Find(ctx, id)
	if errdefs.Is(err, errdefs.NotFound) {
		return l.local.Node(), nil
	}
	if err != nil {
		return "", err
	}
	if record.State != sandbox.Paused || record.IsOwnedByOtherThan(l.local.Node()) {
		return record.Node, nil
	}
	if forwarded && record.Node == "" {
		return l.assign(ctx, record, l.local.Node())
	}
	node, err := l.chooseToResume(ctx, record)
	if err != nil {
		return "", err
	}
	return l.assign(ctx, record, node)
}

// chooseToResume leaves a paused sandbox with this node if that owns it and has room, or if no node has.
func (l locator) chooseToResume(ctx context.Context, paused sandbox.Record) (string, error) {
	nodes, err := l.local.Fleet.Candidates(ctx, requirementsOf(paused))
	if err != nil && !errdefs.Is(err, errdefs.Invalid) {
		return "", err
	}
	if len(nodes) == 0 || (paused.Node != "" && slices.Contains(nodes, l.local.Node())) {
		return l.local.Node(), nil
	}
	return nodes[0], nil
}

// assign claims a paused sandbox or gives it up, so that a node can resume it. It returns another node if that has come first.
func (l locator) assign(ctx context.Context, paused sandbox.Record, node string) (string, error) {
	isForOther := node != l.local.Node()
	if node == paused.Node || (isForOther && paused.Node == "") {
		return node, nil
	}
	var change instance.Change // Any change claims the sandbox.
	if isForOther {
		change.Paused = l.local.releaseLocked
	}
	record, err := l.local.engine.Sandboxes.Change(ctx, paused.Project, paused.ID, change)
	if owner, isElsewhere := sandbox.OwnerIn(err); isElsewhere {
		return owner, nil
	}
	if sandbox.IsGone(err) || record.State == sandbox.Running {
		return l.local.Node(), nil
	}
	return node, err
}

// RunningElsewhere implements engine.Cluster.
func (c *Coordinator) RunningElsewhere(ctx context.Context) ([]sandbox.Record, error) {
	running, err := c.Records.Sandboxes(ctx, sandbox.Query{State: sandbox.Running})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(running, func(record sandbox.Record) bool { return record.Node == c.Node() }), nil
}

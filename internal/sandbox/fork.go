package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// MaxForks is how many children one request may ask for.
const MaxForks = 100

// ForkRequest asks for copies of a sandbox.
type ForkRequest struct {
	ParentID string
	Count    int
	// TTL is by default what the parent has left, or DefaultTTL if that is more.
	TTL time.Duration
	// Step, if set, is the one to fork from, in place of the present.
	Step *int
	// Group is by default the parent's.
	Group string
	// RepeatRandom has each child's interpreters draw the numbers that the parent's will.
	RepeatRandom bool
	Persistent   bool
	// DeleteWhenIdle replaces the pause that an idle child would inherit.
	DeleteWhenIdle bool
	IdempotencyKey string
}

// Fork returns running copies of a sandbox, all of one moment. It makes all or none.
func (m *Manager) Fork(ctx context.Context, project string, request ForkRequest) ([]Record, error) {
	most := min(MaxForks, m.config.Limits.MaxSandboxes)
	if m.config.Fleet != nil {
		most = MaxForks
	}
	if err := cmp.Or(within("count", request.Count, 1, most), checkTTL(cmp.Or(request.TTL, DefaultTTL))); err != nil {
		return nil, err
	}
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	var mark string
	if request.IdempotencyKey != "" {
		mark = fingerprint(request)
		unlock, err := m.lockKey(ctx, project, request.childKey(0))
		if err != nil {
			return nil, err
		}
		defer unlock()
		if earlier, err := m.earlierChildren(ctx, project, request); err != nil || earlier != nil {
			return earlier, err
		}
	}
	parent, err := m.Get(ctx, project, request.ParentID)
	if err != nil {
		return nil, err
	}
	if parent.GPUs > 0 {
		return nil, noMemoryWithGPUs("forks", "take a snapshot with files_only, and create from that")
	}
	request.Group = cmp.Or(request.Group, parent.Group)
	if err := m.checkGroup(ctx, project, request.Group); err != nil {
		return nil, err
	}
	if parent.need().Volumes {
		leave, err := m.enterHome(ctx, parent)
		if err != nil {
			return nil, err
		}
		defer leave()
	}
	admitted := 0
	defer func() {
		for range admitted {
			m.vacate(project, parent.Resources)
		}
	}()
	spills := false
	if m.config.Fleet != nil && parent.State != Ended && !parent.need().IsTied() {
		if admitted, err = m.admitSome(project, parent.Resources, request.Count); err != nil && !isDeclined(err) {
			return nil, err
		}
		spills = admitted < request.Count
	}
	for ; admitted < request.Count && parent.State != Ended && !spills; admitted++ {
		if err := m.admit(ctx, project, parent.Resources); err != nil {
			return nil, err
		}
	}
	children, err := m.branch(ctx, Branch{Parent: parent, Request: request, Fingerprint: mark}, admitted)
	if err != nil {
		return nil, err
	}
	admitted = 0
	return children, m.checkGroup(ctx, project, request.Group, children...)
}

// Branch is all that a fork's children are made from, besides the parent's snapshot.
type Branch struct {
	Parent      Record
	Request     ForkRequest
	Fingerprint string
	Point       ForkPoint
	// First is the index of the first child to make.
	First int
	// Lent names the snapshot, for another node.
	Lent string
}

// branch starts and records the children. There is room for some of them here, and the rest spill.
func (m *Manager) branch(ctx context.Context, b Branch, here int) (_ []Record, err error) {
	var saved Snapshot
	parent := b.Parent
	b.Point = ForkPoint{Parent: parent.ID, Snapshot: m.newName(forkPointPrefix)}
	if b.Request.Step == nil {
		b.Parent, saved, err = m.capture(ctx, parent.Project, parent.ID, false)
		b.Point.At = now()
	} else {
		var step Step
		b.Parent, step, saved, err = m.loadStep(ctx, parent.Project, parent.ID, *b.Request.Step, false)
		b.Point.At = step.CreatedAt
		b.Parent.goBackTo(b.Point.At)
		b.Parent.Network = b.Parent.Network.narrowedBy(step.Egress)
	}
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	b.Parent.Resources = parent.Resources // It may have been resized since it was admitted.
	var spilled []Record
	if rest := b; here < b.Request.Count {
		rest.First = here
		if spilled, err = m.spill(ctx, rest, saved); err != nil || here == 0 {
			return spilled, err
		}
	}
	children, err := m.sprout(ctx, b, saved, here)
	if err != nil {
		m.deleteAll(spilled)
		return nil, err
	}
	return append(children, spilled...), nil
}

// sprout starts and records some children, for which there is room.
func (m *Manager) sprout(ctx context.Context, b Branch, saved Snapshot, count int) ([]Record, error) {
	parent := b.Parent
	vessels, err := m.restoreAll(ctx, saved, count, role{shape: parent.Resources, defaults: parent.Defaults, repeatRandom: b.Request.RepeatRandom})
	if err != nil {
		return nil, err
	}
	children := make([]Record, len(vessels))
	for i, v := range vessels {
		children[i] = b.Request.child(parent, b.First+i, v.ID())
		children[i].Lineage, children[i].Fingerprint, children[i].Node, children[i].NodePrice = parent.lineageWith(b.Point), b.Fingerprint, m.node(), m.config.NodePrice
		defer m.lockSandbox(children[i])()
	}
	if err := m.config.Store.InsertSandboxes(context.WithoutCancel(ctx), children...); err != nil {
		for _, v := range vessels {
			m.machines.discard(v)
		}
		return nil, fmt.Errorf("record the forks: %w", err)
	}
	if m.pending.get(b.Point.Snapshot) == nil && (b.Lent == "" || m.config.Snapshots.Bytes(b.Point.Snapshot) == 0) { // A spill can come to a node twice.
		m.keepCopyLater(parent.Project, b.Point.Snapshot, saved, true, func() { m.pin(parent, b.Point) })
	}
	start := Step{Kind: StartStep, Command: "forked from " + parent.ID}
	if parent.History.Steps > 0 {
		start.Snapshot = m.newName(stepPrefix)
		start.DiskStamp = saved.DiskStamp()
		start.keeping = m.keepCopyLater(parent.Project, start.Snapshot, saved, false, func() {})
	}
	var releasing sync.WaitGroup
	for i, v := range vessels {
		m.recordStep(children[i], start)
		m.adopt(children[i], v.Machine, v.agent)
		releasing.Go(func() { m.release(v, children[i]) })
	}
	releasing.Wait()
	return children, nil
}

// childKey cannot be a caller's own key, which has no line break.
func (r ForkRequest) childKey(index int) string {
	return fmt.Sprintf("%s\nfork %d", r.IdempotencyKey, index)
}

func (r ForkRequest) child(parent Record, index int, id string) Record {
	child := Record{
		ID: id, MachineID: id, Token: newToken(id), ParentID: parent.ID, Project: parent.Project, Template: parent.Template,
		Image: parent.Image, Defaults: parent.Defaults, Resources: parent.Resources, Env: parent.Env, Group: r.Group, History: parent.History, Network: parent.Network,
		Labels: parent.Labels, Mounts: parent.Mounts, Idle: parent.Idle, Persistent: r.Persistent, State: Running, CreatedAt: now(),
	}
	child.Idle.Delete = child.Idle.Delete || (r.DeleteWhenIdle && child.Idle.After > 0)
	child.TTL = cmp.Or(r.TTL, max(DefaultTTL, parent.timeLeft()))
	child.startTTL(child.CreatedAt)
	takesSetDeadline := child.TTL > DefaultTTL && parent.HoldUntil.IsZero()
	if r.TTL == 0 && !takesSetDeadline {
		child.allowHold()
	}
	if r.IdempotencyKey != "" {
		child.IdempotencyKey = r.childKey(index)
	}
	return child
}

// earlierChildren returns what is still recorded of the same request's first try.
func (m *Manager) earlierChildren(ctx context.Context, project string, request ForkRequest) (children []Record, err error) {
	for i := range request.Count {
		child, err := m.config.Store.SandboxByKey(ctx, project, request.childKey(i))
		switch {
		case errdefs.Is(err, errdefs.NotFound):
		case err != nil:
			return nil, err
		case child.Fingerprint != fingerprint(request):
			return nil, errdefs.New(errdefs.Conflict, "this Idempotency-Key was used for a different request")
		default:
			children = append(children, child)
		}
	}
	if m.config.Fleet != nil && len(children) > 0 && len(children) < request.Count { // Each node records its own.
		m.deleteAll(children)
		return nil, errdefs.New(errdefs.Conflict, "the first try with this Idempotency-Key failed half way, and its children are deleted; use another key")
	}
	return children, nil
}

// restoreAll starts machines from one snapshot: all of them, or none.
func (m *Manager) restoreAll(ctx context.Context, from Snapshot, count int, as role) ([]*vessel, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	vessels := make([]*vessel, count)
	var starting sync.WaitGroup
	for i := 0; i < count && ctx.Err() == nil; i++ {
		if m.takeStartSlot(ctx) != nil { // One at a time, so that creates get their turn between them.
			break
		}
		starting.Go(func() {
			defer m.freeStartSlot()
			var err error
			if vessels[i], err = m.machines.restore(ctx, from, as); err != nil {
				fail(err)
			} else if m.config.Host.MemoryLeft() < 0 { // The monitor could only end others.
				fail(errdefs.New(errdefs.Unavailable, "the host ran short of memory before %d were started", count))
			}
		})
	}
	if starting.Wait(); ctx.Err() == nil {
		return vessels, nil
	}
	for _, v := range vessels {
		if v != nil {
			m.machines.discard(v)
		}
	}
	return nil, context.Cause(ctx)
}

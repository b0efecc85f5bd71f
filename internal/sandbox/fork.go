package sandbox

import (
	"cmp"
	"fmt"
	"time"
)

// MaxForks is how many children one request may ask for.
const MaxForks = 100

// ForkRequest asks for copies of a sandbox. See Fingerprint before you change a field.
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

// ChildKey is the idempotency key that one child's record stores. It cannot be a caller's own key, which has no line break.
func (r ForkRequest) ChildKey(index int) string {
	return fmt.Sprintf("%s\nfork %d", r.IdempotencyKey, index)
}

// ForkBatch is all that a fork's children are made from, besides the parent's snapshot.
// Nodes send it to each other as JSON, so its fields keep their names.
type ForkBatch struct {
	Parent      Record
	Request     ForkRequest
	Fingerprint string
	Point       ForkPoint
	// First is the index of the first child to make.
	First int
	// Lent names the parent's snapshot, for another node.
	Lent string
}

// Child returns the record of the batch's n-th child, which is yet to be started.
func (b *ForkBatch) Child(n int) Record {
	parent := &b.Parent
	request := &b.Request
	child := Record{
		ParentID:    parent.ID,
		Project:     parent.Project,
		Template:    parent.Template,
		Image:       parent.Image,
		Defaults:    parent.Defaults,
		Resources:   parent.Resources,
		Env:         parent.Env,
		History:     parent.History,
		Network:     parent.Network,
		Labels:      parent.Labels,
		Mounts:      parent.Mounts,
		Idle:        parent.Idle,
		Lineage:     parent.lineageWith(b.Point),
		Group:       request.Group,
		Persistent:  request.Persistent,
		TTL:         cmp.Or(request.TTL, max(DefaultTTL, parent.TimeLeft())),
		Fingerprint: b.Fingerprint,
	}
	if request.DeleteWhenIdle && child.Idle.After > 0 {
		child.Idle.Delete = true
	}
	if request.IdempotencyKey != "" {
		child.IdempotencyKey = request.ChildKey(b.First + n)
	}
	return child
}

// StartChild is Record.Start for a child. Use holds its deadline off, unless a caller has set that for the child or the parent.
func (b *ForkBatch) StartChild(child *Record, machineID string) error {
	if err := child.Start(machineID); err != nil {
		return err
	}
	inheritsSetDeadline := child.TTL > DefaultTTL && b.Parent.HoldUntil.IsZero()
	if b.Request.TTL == 0 && !inheritsSetDeadline {
		child.AllowHold()
	}
	return nil
}

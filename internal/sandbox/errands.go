package sandbox

import (
	"context"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// Errand is work that one node asks of another. Only one of its last fields is set.
type Errand struct {
	Project string
	// ID is the sandbox's, if the work has one.
	ID        string `json:",omitempty"`
	FilesOnly bool   `json:",omitempty"`
	Access    Access `json:",omitzero"`
	Attempt   string `json:",omitempty"`
	// Reads is the newest format of snapshots that a node which borrows one reads. One that does not say reads the first.
	Reads int `json:",omitempty"`

	Create *CreateRequest `json:",omitempty"`
	Sprout *Branch        `json:",omitempty"`
	// Capture and Step are answered with a snapshot to borrow.
	Capture bool `json:",omitempty"`
	Step    *int `json:",omitempty"`
	// Release asks for the sandbox to be paused and given up, and Arrive for it to be run on.
	Release bool `json:",omitempty"`
	Arrive  bool `json:",omitempty"`
	Delete  bool `json:",omitempty"`
	// PromoteInto names the ancestor.
	PromoteInto string `json:",omitempty"`
}

// Answer is the result of an errand.
type Answer struct {
	Records  []Record `json:",omitempty"`
	Snapshot string   `json:",omitempty"`
	Step     Step     `json:",omitzero"`
	// Owner says that nothing was done, since that node has the sandbox.
	Owner string `json:",omitempty"`
}

// RunErrand does what another node has sent.
func (m *Manager) RunErrand(ctx context.Context, e Errand) (answer Answer, err error) {
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return answer, &Declined{errdefs.From(err)}
	}
	defer done()
	var record Record
	switch {
	case e.Create != nil:
		e.Create.Access, e.Create.placed = e.Access, true
		record, err = m.create(WithAttempt(ctx, Attempt{ID: e.Attempt}), e.Project, *e.Create)
	case e.Sprout != nil:
		answer.Records, err = m.sproutSpilled(ctx, *e.Sprout)
		return answer, err
	case e.Capture:
		var saved Snapshot
		if record, saved, err = m.capture(ctx, e.Project, e.ID, e.FilesOnly); err == nil {
			defer saved.Close()
			answer.Snapshot, err = m.lend(record, saved, e.FilesOnly, max(e.Reads, 1))
		}
	case e.Step != nil:
		var saved Snapshot
		if record, answer.Step, saved, err = m.loadStep(ctx, e.Project, e.ID, *e.Step, e.FilesOnly); err == nil {
			defer saved.Close()
			answer.Snapshot, err = m.lend(record, saved, e.FilesOnly, max(e.Reads, 1))
		}
	case e.Release:
		defer m.visits.close(ctx, e.ID)()
		record, err = m.giveUp(ctx, e.Project, e.ID, "another node has asked for it")
	case e.Arrive:
		record, err = m.takeOffer(ctx, e.Project, e.ID)
	case e.Delete:
		err = m.Delete(ctx, e.Project, e.ID)
	case e.PromoteInto != "":
		record, err = m.Promote(ctx, e.Project, e.ID, e.PromoteInto)
	default:
		err = errdefs.New(errdefs.Unavailable, "node %s is too old for what another has asked of it", m.node())
	}
	if owner, is := ownerIn(err); is { // An error's type does not cross the link.
		return Answer{Owner: owner}, nil
	}
	answer.Records = []Record{record}
	return answer, err
}

// ask has any node run an errand that is answered with one record.
func (m *Manager) ask(ctx context.Context, node string, e Errand) (_ Record, answer Answer, err error) {
	if node == m.node() {
		answer, err = m.RunErrand(ctx, e)
	} else {
		answer, err = m.config.Fleet.Send(ctx, node, e)
	}
	if answer.Owner != "" {
		err = elsewhere{answer.Owner}
	}
	return append(answer.Records, Record{})[0], answer, err
}

// borrowFrom is ask for an errand that is answered with a snapshot.
func (m *Manager) borrowFrom(ctx context.Context, node string, e Errand) (Record, Step, Snapshot, error) {
	e.Reads = snapshot.Version
	record, answer, err := m.ask(ctx, node, e)
	if err != nil {
		return record, Step{}, nil, err
	}
	saved, err := m.borrow(answer.Snapshot, e.FilesOnly)
	return record, answer.Step, saved, err
}

package sandboxtest

import (
	"context"
	"slices"
	"sync"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

var errFenced = errdefs.New(errdefs.Conflict, "the sandbox is no longer this node's")

// owners is the column that only a fleet's PostgreSQL fills: the node that has each sandbox.
type owners struct {
	// mu is held throughout each query, so that a record and its owner change together.
	mu     sync.Mutex
	nodeOf map[string]string
}

func newOwners() *owners { return &owners{nodeOf: make(map[string]string)} }

// nodeStore is one node's view of a shared SQLite database. It has the rules that TestFleet in package
// database checks on PostgreSQL: only the owner writes a record, and only a paused sandbox changes its owner.
type nodeStore struct {
	sandbox.Store
	owners *owners
	node   string
}

func (s nodeStore) InsertSandboxes(ctx context.Context, records ...sandbox.Record) error {
	s.owners.mu.Lock()
	defer s.owners.mu.Unlock()
	if err := s.Store.InsertSandboxes(ctx, records...); err != nil {
		return err
	}
	for _, record := range records {
		s.owners.nodeOf[record.ID] = s.node
	}
	return nil
}

func (s nodeStore) UpdateSandbox(ctx context.Context, record *sandbox.Record) error {
	return s.CommitSandboxes(ctx, record)
}

func (s nodeStore) CommitSandboxes(ctx context.Context, records ...*sandbox.Record) error {
	s.owners.mu.Lock()
	defer s.owners.mu.Unlock()
	for _, record := range records {
		if err := s.checkFence(record); err != nil {
			return err
		}
	}
	return s.Store.CommitSandboxes(ctx, records...)
}

func (s nodeStore) checkFence(next *sandbox.Record) error {
	stored, err := s.Store.SandboxOfAnyProject(context.Background(), next.ID)
	if err != nil {
		return err
	}
	allowed := s.owners.nodeOf[next.ID] == s.node
	if stored.State == sandbox.Ended {
		allowed = next.State == sandbox.Ended
	}
	if !allowed {
		return errFenced
	}
	return nil
}

// changeOwner does nothing unless the sandbox is paused and has the expected owner. It returns the record either way.
func (s nodeStore) changeOwner(ctx context.Context, id, from, to string) (sandbox.Record, error) {
	return s.one(func() (sandbox.Record, error) {
		record, err := s.Store.SandboxOfAnyProject(ctx, id)
		if record.State == sandbox.Paused && s.owners.nodeOf[id] == from {
			s.owners.nodeOf[id] = to
		}
		return record, err
	})
}

func (s nodeStore) Sandbox(ctx context.Context, project, id string) (sandbox.Record, error) {
	return s.one(func() (sandbox.Record, error) { return s.Store.Sandbox(ctx, project, id) })
}

func (s nodeStore) SandboxByKey(ctx context.Context, project, key string) (sandbox.Record, error) {
	return s.one(func() (sandbox.Record, error) { return s.Store.SandboxByKey(ctx, project, key) })
}

func (s nodeStore) SandboxOfAnyProject(ctx context.Context, id string) (sandbox.Record, error) {
	return s.one(func() (sandbox.Record, error) { return s.Store.SandboxOfAnyProject(ctx, id) })
}

func (s nodeStore) Sandboxes(ctx context.Context, query sandbox.Query) ([]sandbox.Record, error) {
	node := query.Node
	query.Node = ""
	records, err := s.all(func() ([]sandbox.Record, error) { return s.Store.Sandboxes(ctx, query) })
	return slices.DeleteFunc(records, func(r sandbox.Record) bool { return node != "" && r.Node != node }), err
}

func (s nodeStore) SandboxesToPurge(ctx context.Context, now time.Time) ([]sandbox.Record, error) {
	records, err := s.all(func() ([]sandbox.Record, error) { return s.Store.SandboxesToPurge(ctx, now) })
	return slices.DeleteFunc(records, func(r sandbox.Record) bool { return r.Node != "" && r.Node != s.node }), err
}

func (s nodeStore) one(query func() (sandbox.Record, error)) (sandbox.Record, error) {
	s.owners.mu.Lock()
	defer s.owners.mu.Unlock()
	record, err := query()
	s.addOwner(&record)
	return record, err
}

func (s nodeStore) all(query func() ([]sandbox.Record, error)) ([]sandbox.Record, error) {
	s.owners.mu.Lock()
	defer s.owners.mu.Unlock()
	records, err := query()
	for i := range records {
		s.addOwner(&records[i])
	}
	return records, err
}

func (s nodeStore) addOwner(record *sandbox.Record) {
	record.Node = s.owners.nodeOf[record.ID]
	record.Archived = record.State == sandbox.Paused && record.Node == ""
}

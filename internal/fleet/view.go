package fleet

import (
	"context"
	"slices"
	"sync"
	"time"

	"ramet/internal/storage/snapshot"
)

// ViewAge is how long a node goes by what it has read of a number of nodes.
// All nodes together then read 50 times a second, however many they are.
func ViewAge(nodes int) time.Duration { return time.Duration(nodes) * 20 * time.Millisecond }

// view is this node's copy of what all nodes have last reported.
type view struct {
	store Store
	// refreshMu is held throughout a refresh, and is taken before mu.
	refreshMu sync.Mutex

	mu      sync.RWMutex
	members []Member
	// byName has indexes into members.
	byName map[string]int
}

// refresh reads the reports again, and returns a copy of the view. After an error, that is a copy of the old view.
func (v *view) refresh(ctx context.Context) ([]Member, error) {
	v.refreshMu.Lock()
	defer v.refreshMu.Unlock()
	old := v.all()
	known := make(map[string]int64, len(old))
	for i := range old {
		known[old[i].Name] = old[i].Revision
	}
	began := time.Now()
	members, err := v.store.Members(ctx, known)
	if err != nil {
		return old, err
	}

	byName := make(map[string]int, len(members))
	for i := range members {
		member := &members[i]
		byName[member.Name] = i
		member.SeenAt = began
		if revision, isKnown := known[member.Name]; isKnown && revision == member.Revision {
			member.Profile = old[v.byName[member.Name]].Profile // The store has left out the unchanged profile.
		} else {
			member.Profile.CPUFeatures = snapshot.WithoutFormatMarks(member.Profile.CPUFeatures)
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.members = members
	v.byName = byName
	return slices.Clone(members), nil
}

// recent returns a copy of the view, and refreshes the view first if it is older than ViewAge.
func (v *view) recent(ctx context.Context) ([]Member, error) {
	members := v.all()
	if len(members) > 0 && time.Since(members[0].SeenAt) < ViewAge(len(members)) {
		return members, nil
	}
	return v.refresh(ctx)
}

func (v *view) all() []Member {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Clone(v.members)
}

// read lends the members without copying them. The function must neither keep nor change them.
func (v *view) read(use func([]Member)) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	use(v.members)
}

func (v *view) get(name string) (Member, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if i, found := v.byName[name]; found {
		return v.members[i], true
	}
	return Member{}, false
}

// update records what has been learned of a node since its last report.
func (v *view) update(name string, edit func(*Member)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if i, found := v.byName[name]; found {
		edit(&v.members[i])
	}
}

// formatsDiffer reports whether some nodes read newer snapshots than others, as they do during an upgrade.
func (v *view) formatsDiffer() bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for i := range v.members {
		if v.members[i].Profile.Reads() != v.members[0].Profile.Reads() {
			return true
		}
	}
	return false
}

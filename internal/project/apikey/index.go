package apikey

import (
	"maps"
	"slices"
	"time"
)

// index has the keys at one moment. It never changes.
type index struct {
	// all has the oldest first.
	all          []Key
	byHash, byID map[string]Key
	// holders has the ids of each project's keys that may use sandboxes, the newest first.
	holders map[string][]string
	// revoked is as Store.Revocations returns it.
	revoked map[string]time.Time
}

// newIndex leaves out each key whose maker is gone, so that even one that was made during that revocation ends.
func newIndex(stored []Key, revoked map[string]time.Time) *index {
	x := &index{byHash: make(map[string]Key), byID: make(map[string]Key), holders: make(map[string][]string), revoked: revoked}
	x.all = madeThrough(stored, "")
	slices.SortStableFunc(x.all, func(a, b Key) int { return a.CreatedAt.Compare(b.CreatedAt) })
	for _, key := range slices.Backward(x.all) {
		x.byHash[key.Hash] = key
		x.byID[key.ID] = key
		if key.Scope.Covers(Sandboxes) {
			x.holders[key.Project] = append(x.holders[key.Project], key.ID)
		}
	}
	x.holders[DefaultProject] = slices.Insert(x.holders[DefaultProject], 0, OwnID)
	return x
}

// with returns an index that has a key. A reload may have added that key already.
func (x *index) with(key Key) *index {
	if _, found := x.byID[key.ID]; found {
		return x
	}
	return newIndex(append(slices.Clone(x.all), key), x.revoked)
}

// without returns the index as Store.DeleteKey leaves the store.
func (x *index) without(id string, spared []string) *index {
	gone, found := x.byID[id]
	if !found {
		return x
	}
	left := maps.Clone(x.byID)
	delete(left, id)
	for _, other := range spared {
		if key, found := left[other]; found {
			key.MadeBy = gone.MadeBy
			left[other] = key
		}
	}
	after := newIndex(slices.Collect(maps.Values(left)), maps.Clone(x.revoked))
	for _, key := range x.all {
		if _, stays := after.byID[key.ID]; !stays && key.Scope.Covers(Sandboxes) {
			after.revoked[key.Project] = time.Now()
		}
	}
	return after
}

// madeThrough returns the keys that a key has made, those that they have made, and so on.
func madeThrough(all []Key, id string) []Key {
	byMaker := make(map[string][]Key)
	for _, key := range all {
		byMaker[key.MadeBy] = append(byMaker[key.MadeBy], key)
	}
	found := byMaker[id]
	delete(byMaker, id)
	for i := 0; i < len(found); i++ {
		found = append(found, byMaker[found[i].ID]...)
	}
	return found
}

// lastEnd returns when a key that could use a project's sandboxes was last revoked, or expired.
func (x *index) lastEnd(project string) time.Time {
	ends := []time.Time{x.revoked[project], x.revoked[AnyProject]}
	for _, id := range x.holders[project] {
		if key := x.byID[id]; key.hasExpired() {
			ends = append(ends, key.ExpiresAt)
		}
	}
	return slices.MaxFunc(ends, time.Time.Compare)
}

// nextExpiry is zero if no key is yet to expire.
func (x *index) nextExpiry() (next time.Time) {
	now := time.Now()
	for _, key := range x.all {
		if key.ExpiresAt.After(now) && (next.IsZero() || key.ExpiresAt.Before(next)) {
			next = key.ExpiresAt
		}
	}
	return next
}

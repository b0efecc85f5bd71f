package sharedstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"ramet/internal/sandbox"
)

const (
	// minFreeDisk is the free disk space below which a node evicts even the copies that it may need.
	minFreeDisk = 4 << 30
	// minIdle is how long a copy must have gone unused before it is evicted.
	minIdle = 10 * time.Second
)

// Evict removes this node's copies of snapshots that the bucket has: those that the node has no use for,
// and while its disk is short also others, the least recently used first.
func (s *Snapshots) Evict(ctx context.Context) error {
	local, err := s.List()
	if err != nil {
		return err
	}
	idle := slices.DeleteFunc(local, func(name string) bool { return time.Since(s.Directory.LastUse(name)) < minIdle })
	if len(idle) == 0 {
		return nil
	}
	shared, err := s.Store.config.Records.FindManifests(ctx, manifestNames(idle))
	if err != nil {
		return err
	}
	inUse, err := s.Records.SnapshotsInUse(ctx, "")
	if err != nil {
		return err
	}
	slices.Sort(inUse)
	candidates := snapshotNames(shared)
	s.sortByLastUse(candidates)
	var errs []error
	for _, name := range candidates {
		_, isInUse := slices.BinarySearch(inUse, name)
		if !isInUse || s.Store.config.DiskLeft() < minFreeDisk {
			errs = append(errs, s.Delete(name))
		}
	}
	return errors.Join(errs...)
}

// Recent returns up to limit of this node's named snapshots and pauses, the most recently used first.
func (s *Snapshots) Recent(limit int) []string {
	local, _ := s.List() // The result is only a hint for placement.
	names := slices.DeleteFunc(local, func(name string) bool { return !sandbox.IsLasting(name) })
	s.sortByLastUse(names)
	slices.Reverse(names)
	return names[:min(len(names), limit)]
}

// sortByLastUse puts the least recently used snapshot first.
func (s *Snapshots) sortByLastUse(names []string) {
	lastUse := make(map[string]time.Time, len(names))
	for _, name := range names {
		lastUse[name] = s.Directory.LastUse(name)
	}
	slices.SortFunc(names, func(a, b string) int { return lastUse[a].Compare(lastUse[b]) })
}

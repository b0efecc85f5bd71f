package checkpoint

import (
	"context"
	"slices"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
)

// collectDelay lets one pass serve many requests.
const collectDelay = time.Second

// Start begins to serve RequestCollection.
func (s *Store) Start() {
	ctx := s.Tasks.Context()
	s.Tasks.Go(func() {
		for {
			select {
			case <-s.collectionWanted:
			case <-ctx.Done():
				return
			}
			if tasks.Sleep(ctx, collectDelay) != nil {
				return
			}
			s.collect()
		}
	})
}

// RequestCollection has the steps and fork points removed soon that no record names.
func (s *Store) RequestCollection() {
	s.collectionWanted.Send()
}

// CollectNow is RequestCollection without the delay. It also waits for the snapshots on their way to the disk that no record names any more.
func (s *Store) CollectNow() error {
	pending := s.pending.names()
	needed, err := s.Records.SnapshotsInUse(context.Background(), "")
	if err != nil {
		return err
	}
	for _, name := range without(pending, needed) {
		// It must not be hurried, since its record may be about to be written.
		if p := s.Pending(name); p != nil {
			<-p.done
		}
	}
	return s.removeUnneeded()
}

// Orphans returns the snapshots of any kind that no record names. The answer holds only at a start, when none is being written.
func (s *Store) Orphans(ctx context.Context) ([]string, error) {
	stored, err := s.Snapshots.List()
	if err != nil {
		return nil, err
	}
	needed, err := s.Records.SnapshotsInUse(ctx, "")
	if err != nil {
		return nil, err
	}
	return without(stored, needed), nil
}

func (s *Store) collect() {
	if err := s.removeUnneeded(); err != nil {
		s.Log.Error("old steps and fork points could not be removed", "error", err)
	}
}

// removeUnneeded lists the disk before the records, since a step's or a fork point's record comes before its snapshot.
func (s *Store) removeUnneeded() error {
	stored, err := s.Snapshots.List()
	if err != nil {
		return err
	}
	candidates := slices.DeleteFunc(stored, func(name string) bool { return !s.isCollectable(name) })
	needed, err := s.Records.SnapshotsInUse(context.Background(), "")
	if err != nil {
		return err
	}
	if !s.Tasks.IsStopped() {
		needed = append(needed, s.Pinned()...)
	}
	unneeded := without(candidates, needed)
	if len(unneeded) == 0 {
		return nil
	}
	// Pending fork points must link their layers first. A layer that has lost its last name would have to be copied.
	for _, name := range needed {
		if sandbox.IsForkPoint(name) {
			s.Await(name)
		}
	}
	for _, name := range unneeded {
		s.Delete(name)
	}
	return nil
}

func (s *Store) isCollectable(name string) bool {
	return (sandbox.IsStep(name) || sandbox.IsForkPoint(name)) && s.Pending(name) == nil
}

// without takes the needed snapshots out of stored. It sorts needed.
func without(stored, needed []string) []string {
	slices.Sort(needed)
	return slices.DeleteFunc(stored, func(name string) bool {
		_, isNeeded := slices.BinarySearch(needed, name)
		return isNeeded
	})
}

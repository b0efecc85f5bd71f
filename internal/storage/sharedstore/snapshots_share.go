package sharedstore

import (
	"context"
	"slices"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/hostfile"
)

// Share uploads snapshots of this node's, with their images and runtimes, so that every node can load them.
// It skips those that the bucket has, and those that this node lacks.
func (s *Snapshots) Share(ctx context.Context, project string, names ...string) error {
	shared, err := s.Store.config.Records.HoldManifests(ctx, manifestNames(names))
	if err != nil {
		return err
	}
	slices.Sort(shared)
	var unshared []string
	for _, name := range names {
		_, isShared := slices.BinarySearch(shared, snapshotPrefix+name)
		if !isShared && !s.Directory.IsHalfMade(name) {
			unshared = append(unshared, name)
		}
	}
	if len(unshared) == 0 {
		return nil
	}
	// A pause travels with its steps and fork points, and an older node places the sandbox by the pause alone.
	// So each snapshot is marked with the newest format among them all.
	newestFormat, err := s.Format(ctx, names)
	if err != nil {
		return err
	}
	for _, name := range unshared {
		if err := s.shareOne(ctx, project, name, newestFormat); err != nil {
			return err
		}
	}
	return nil
}

// shareOne uploads a snapshot, and marks it for the nodes that read neededFormat.
func (s *Snapshots) shareOne(ctx context.Context, project, name string, neededFormat int) error {
	unlock := s.lock(name)
	defer unlock()
	stored, needs, err := s.Local.Needs(name)
	if err != nil {
		return err
	}
	manifest := Manifest{
		Name:    snapshotPrefix + name,
		Details: Details{Description: stored.Description(), CPUFeatures: snapshot.WithFormatMarks(needs.CPUFeatures, neededFormat)},
	}
	if stored.Version() > 1 {
		manifest.Details.Format = stored.Version()
	}
	if needs.Image != "" {
		if err := s.Images.Share(ctx, project, needs.Image); err != nil {
			return err
		}
		manifest.Needs = append(manifest.Needs, imagePrefix+needs.Image)
	}
	if needs.Runtime != "" {
		if err := s.ShareRuntime(ctx, needs.Runtime); err != nil {
			return err
		}
		manifest.Needs = append(manifest.Needs, runtimePrefix+needs.Runtime)
	}
	return s.Store.put(ctx, project, manifest, s.Store.uploadFiles(stored))
}

// ShareRuntime uploads one of this node's runtimes, unless the bucket has it.
func (s *Snapshots) ShareRuntime(ctx context.Context, id string) error {
	unlock := s.runtimeLocks.Lock(id)
	defer unlock()
	runtimes := s.Store.runtimes()
	has, err := runtimes.Has(ctx, id)
	if err != nil || has {
		return err
	}
	packed, err := hostfile.Nameless(s.Scratch)
	if err != nil {
		return err
	}
	defer packed.Close()
	if err := s.Local.PackRuntime(id, packed); err != nil {
		return err
	}
	const noProject = ""
	return runtimes.Put(ctx, noProject, id, packed)
}

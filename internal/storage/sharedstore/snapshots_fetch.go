package sharedstore

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sync/errgroup"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

type fetchOptions struct {
	// withRuntime also fetches the runtime, which only a restore of the snapshot's memory needs.
	withRuntime bool
}

// useOrFetch calls use under the snapshot's lock. If use finds the snapshot missing or damaged,
// useOrFetch fetches what is lacking and calls use again.
func (s *Snapshots) useOrFetch(name string, options fetchOptions, use func() error) error {
	unlock := s.lock(name)
	defer unlock()
	defer s.Directory.Touch(name)
	localErr := use()
	if !errdefs.Is(localErr, errdefs.BadSnapshot) {
		return localErr
	}
	ctx := s.Store.objects.Lifetime
	manifest, found, err := s.Store.open(ctx, snapshotPrefix+name)
	if err != nil {
		return err
	}
	if !found {
		return localErr
	}
	err = s.fetch(ctx, name, manifest, options)
	if errors.Is(err, syscall.ENOSPC) {
		noRoom := errdefs.New(errdefs.NoSpace, "the node's disk has no room to fetch the snapshot")
		return errors.Join(noRoom, s.SnapshotStore.Delete(name))
	}
	if err != nil {
		return err
	}
	return use()
}

func (s *Snapshots) fetch(ctx context.Context, name string, manifest openManifest, options fetchOptions) error {
	// The description comes first, since it keeps the snapshot's image from being evicted.
	if err := s.Directory.PutDescription(name, manifest.details.Description); err != nil {
		return err
	}
	stored, needs, err := s.Local.Needs(name)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	if needs.Image != "" {
		group.Go(func() error { return s.Images.Fetch(ctx, needs.Image) })
	}
	if needs.Runtime != "" && options.withRuntime {
		group.Go(func() error { return s.fetchRuntime(ctx, needs.Runtime) })
	}
	for _, file := range manifest.contents {
		group.Go(func() error { return s.fetchFile(manifest.key, stored, file) })
	}
	return group.Wait()
}

func (s *Snapshots) fetchFile(key *chunkstore.Key, stored *snapshot.Stored, file chunkstore.File) error {
	local, err := s.openOrRestore(key, stored, file)
	if err != nil {
		return err
	}
	defer local.Close()
	id, err := newUploadID(key, local)
	if err != nil {
		return err
	}
	// The sandbox's next pause will have the same file, and need not upload it.
	s.Store.uploaded.add(id, file.Chunks)
	return nil
}

func (s *Snapshots) openOrRestore(key *chunkstore.Key, stored *snapshot.Stored, file chunkstore.File) (*os.File, error) {
	if local, err := stored.Open(file.Name); err == nil {
		return local, nil
	}
	if err := s.restorer.Restore(s.Store.objects, key, stored, file); err != nil {
		return nil, err
	}
	return stored.Open(file.Name)
}

func (s *Snapshots) fetchRuntime(ctx context.Context, id string) error {
	unlock := s.runtimeLocks.Lock(id)
	defer unlock()
	return s.Local.AddRuntime(id, func() (io.Reader, error) { return s.Store.runtimes().Open(ctx, id) })
}

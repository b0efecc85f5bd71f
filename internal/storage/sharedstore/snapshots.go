package sharedstore

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"ramet/internal/backend"
	"ramet/internal/fleet"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// Snapshots is a sandbox.SnapshotStore that fetches what it lacks, and shares what it is asked to.
type Snapshots struct {
	*backend.SnapshotStore
	Depot  *Depot
	Images *imagecache.Library
	// Scratch is a directory for nameless files.
	Scratch  string
	refiller chunkstore.Refiller
}

func bundlesOf(names []string) (bundles []string) {
	for _, name := range names {
		bundles = append(bundles, snapshots+name)
	}
	return bundles
}

// Share implements fleet.SharedSnapshots.
func (s *Snapshots) Share(ctx context.Context, project string, names ...string) error {
	shared, err := s.Depot.config.Store.HoldBundles(ctx, bundlesOf(names))
	if err != nil {
		return err
	}
	slices.Sort(shared)
	unshared := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, isShared := slices.BinarySearch(shared, snapshots+name)
		return isShared || s.Shelf().IsHalfMade(name)
	})
	if len(unshared) == 0 {
		return nil
	}
	// A pause goes with its steps and fork points, and an older node chooses by the pause alone.
	newest, err := s.Format(ctx, names)
	if err != nil {
		return err
	}
	for _, name := range unshared {
		if err := s.share(ctx, project, name, newest); err != nil {
			return err
		}
	}
	return nil
}

// share marks the bundle as one for the nodes that read up to a format.
func (s *Snapshots) share(ctx context.Context, project, name string, format int) error {
	defer s.Depot.locks.Lock(snapshots + name)()
	stored, needs, err := s.Needs(name)
	if err != nil {
		return err
	}
	b := Bundle{Name: snapshots + name, Details: Details{Description: stored.Description(), CPUFeatures: fleet.WithFormatMarks(needs.CPUFeatures, format)}}
	if stored.Version() > 1 {
		b.Details.Format = stored.Version()
	}
	if needs.Image != "" {
		b.Needs, err = append(b.Needs, Images+needs.Image), s.Images.Share(ctx, project, needs.Image)
	}
	if needs.Runtime != "" && err == nil {
		b.Needs, err = append(b.Needs, runtimes+needs.Runtime), s.ShareRuntime(ctx, needs.Runtime)
	}
	if err != nil {
		return err
	}
	return s.Depot.put(ctx, project, b, stored.Members(), stored.Open)
}

// ShareRuntime stores one of this node's.
func (s *Snapshots) ShareRuntime(ctx context.Context, id string) error {
	folder := Folder{s.Depot, runtimes}
	defer s.Depot.locks.Lock("packing " + id)()
	if has, err := folder.Has(ctx, id); has || err != nil {
		return err
	}
	packed, err := hostfile.Nameless(s.Scratch)
	if err != nil {
		return err
	}
	defer packed.Close()
	if err := s.PackRuntime(id, packed); err != nil {
		return err
	}
	return folder.Put(ctx, "", id, packed)
}

// CPUFeatures implements fleet.SharedSnapshots.
func (s *Snapshots) CPUFeatures(ctx context.Context, name string) ([]string, error) {
	if _, needs, err := s.Needs(name); err == nil {
		return needs.CPUFeatures, nil
	}
	b, err := s.Depot.config.Store.Bundle(ctx, snapshots+name, false)
	return fleet.WithoutFormatMarks(b.Details.CPUFeatures), err
}

// Format implements fleet.SharedSnapshots.
func (s *Snapshots) Format(ctx context.Context, names []string) (int, error) {
	newest := 1
	var away []string
	for _, name := range names {
		if name == "" {
			continue
		}
		stored, _, err := s.Needs(name)
		if err != nil {
			away = append(away, name)
			continue
		}
		newest = max(newest, stored.Version())
	}
	if len(away) == 0 {
		return newest, nil
	}
	shared, err := s.Depot.config.Store.NewestFormat(ctx, bundlesOf(away))
	return max(newest, shared), err
}

// whileHere runs use again once it has fetched whatever is missing or damaged.
func (s *Snapshots) whileHere(name string, withRuntime bool, use func() error) error {
	defer s.Depot.locks.Lock(snapshots + name)()
	defer s.Shelf().Touch(name)
	missing := use()
	if !errdefs.Is(missing, errdefs.BadSnapshot) {
		return missing
	}
	ctx := s.Depot.bucket.Life
	o, err := s.Depot.open(ctx, snapshots+name)
	if err != nil || o == nil {
		return cmp.Or(err, missing)
	}
	if err = s.fetch(ctx, name, o, withRuntime); errors.Is(err, syscall.ENOSPC) {
		return errors.Join(errdefs.New(errdefs.NoSpace, "the node's disk has no room to fetch the snapshot"), s.SnapshotStore.Delete(name))
	} else if err != nil {
		return err
	}
	return use()
}

func (s *Snapshots) fetch(ctx context.Context, name string, o *opened, withRuntime bool) error {
	// The description comes first, since it keeps the image from being evicted.
	if err := s.Shelf().Describe(name, o.Details.Description); err != nil {
		return err
	}
	stored, needs, err := s.Needs(name)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	if needs.Image != "" {
		group.Go(func() error { return s.Images.Bring(ctx, needs.Image) })
	}
	if needs.Runtime != "" && withRuntime {
		group.Go(func() error { return s.fetchRuntime(ctx, needs.Runtime) })
	}
	for _, m := range o.contents {
		group.Go(func() error { return s.fetchMember(name, o.key, stored, m) })
	}
	return group.Wait()
}

func (s *Snapshots) fetchMember(name string, k *chunkstore.Key, stored *snapshot.Stored, m chunkstore.Member) error {
	file, err := stored.Open(m.Name)
	if err != nil {
		if err = s.refiller.Refill(s.Depot.bucket, k, name, stored, m); err == nil {
			file, err = stored.Open(m.Name)
		}
	}
	if err != nil {
		return err
	}
	defer file.Close()
	id, err := identify(k, file)
	if err == nil { // The next pause will have the same file.
		s.Depot.noteSent(id, m.Chunks)
	}
	return err
}

func (s *Snapshots) fetchRuntime(ctx context.Context, id string) error {
	defer s.Depot.locks.Lock("packing " + id)()
	return s.AddRuntime(id, func() (io.Reader, error) { return Folder{s.Depot, runtimes}.Open(ctx, id) })
}

// Load implements sandbox.SnapshotStore.
func (s *Snapshots) Load(name string, filesOnly bool) (loaded sandbox.Snapshot, err error) {
	err = s.whileHere(name, !filesOnly, func() (err error) {
		loaded, err = s.SnapshotStore.Load(name, filesOnly)
		return err
	})
	return loaded, err
}

// Changes implements sandbox.SnapshotStore.
func (s *Snapshots) Changes(ctx context.Context, name string) (snapshot.Listing, io.Closer, error) {
	loaded, err := s.Load(name, true)
	if err != nil {
		return nil, nil, err
	}
	defer loaded.Close()
	return s.SnapshotStore.Changes(ctx, name)
}

// Export implements sandbox.SnapshotStore.
func (s *Snapshots) Export(ctx context.Context, name string, details []byte, options sandbox.ExportOptions) (write func(io.Writer) error, err error) {
	err = s.whileHere(name, false, func() (err error) {
		write, err = s.SnapshotStore.Export(ctx, name, details, options)
		return err
	})
	return write, err
}

// Delete implements sandbox.SnapshotStore. The bucket's copy goes once no record names it.
func (s *Snapshots) Delete(name string) error {
	defer s.Depot.locks.Lock(snapshots + name)()
	return s.SnapshotStore.Delete(name)
}

// Bytes implements sandbox.SnapshotStore. What is not here counts as it is stored in the bucket.
func (s *Snapshots) Bytes(names ...string) int64 {
	away := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" || !s.Shelf().IsHalfMade(name) })
	total := s.SnapshotStore.Bytes(names...)
	if len(away) > 0 {
		bytes, _ := s.Depot.config.Store.BundleBytes(s.Depot.bucket.Life, bundlesOf(away)) // Without the database, the write that follows fails too.
		total += bytes
	}
	return total
}

// roomToKeep is the free disk below which copies go, the longest unused first.
const roomToKeep = 4 << 30

// Evict removes this node's copies of shared snapshots: those that it has no use for, and others while its disk is short.
func (s *Snapshots) Evict(ctx context.Context) error {
	kept, err := s.List()
	if kept = slices.DeleteFunc(kept, func(name string) bool { return time.Since(s.Shelf().LastUse(name)) < 10*time.Second }); err != nil || len(kept) == 0 {
		return err
	}
	shared, sharedErr := s.Depot.config.Store.FindBundles(ctx, bundlesOf(kept))
	used, err := s.Depot.config.Store.SnapshotsInUse(ctx, "")
	if err := cmp.Or(sharedErr, err); err != nil {
		return err
	}
	slices.Sort(used)
	lastUse := make(map[string]time.Time)
	for _, bundle := range shared {
		name := strings.TrimPrefix(bundle, snapshots)
		lastUse[name] = s.Shelf().LastUse(name)
	}
	for _, name := range slices.SortedFunc(maps.Keys(lastUse), func(a, b string) int { return lastUse[a].Compare(lastUse[b]) }) {
		if _, isUsed := slices.BinarySearch(used, name); !isUsed || s.Depot.config.DiskLeft() < roomToKeep {
			err = errors.Join(err, s.Delete(name))
		}
	}
	return err
}

// Recent returns the named snapshots and pauses here that were used last.
func (s *Snapshots) Recent(most int) []string {
	kept, _ := s.List() // They are only a hint.
	lastUse := make(map[string]time.Time)
	for _, name := range kept {
		if sandbox.IsLasting(name) {
			lastUse[name] = s.Shelf().LastUse(name)
		}
	}
	names := slices.SortedFunc(maps.Keys(lastUse), func(a, b string) int { return lastUse[b].Compare(lastUse[a]) })
	return names[:min(len(names), most)]
}

package volume

import (
	"errors"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"ramet/internal/sandbox"
	"ramet/internal/storage/volume/calls"
)

// dirtySet is what has changed in a volume since its last sync. Syncing just those files spares
// a pause the wait for all that other sandboxes have written to the same disk.
type dirtySet struct {
	// names has the last known name of each file and directory.
	names map[fileID]string
	// unknown is set if anything may have changed.
	unknown bool
}

// maxDirty is where one sync of the whole file system becomes the cheaper way.
const maxDirty = 256

func (d *dirtySet) add(name string, a calls.Attributes) {
	if d.unknown || !hasContent(a) || a.Links == 0 {
		return
	}
	if len(d.names) >= maxDirty {
		*d = dirtySet{unknown: true}
		return
	}
	if d.names == nil {
		d.names = make(map[fileID]string)
	}
	d.names[a.FileID] = name
}

// Sync implements sandbox.Volumes. A read-only mount counts too, since the guest may remember what others wrote there.
func (s *Service) Sync(mounts []sandbox.Mount) error {
	for _, mount := range mounts {
		f := s.folderByID(mount.VolumeID)
		if f == nil || f.Host {
			continue
		}
		if err := f.sync(); err != nil {
			return explain("the volume "+f.Name, err)
		}
	}
	return nil
}

// sync returns once all earlier changes would survive a power cut.
func (f *folder) sync() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	f.mu.Lock()
	dirty := f.dirty
	f.dirty = dirtySet{}
	f.mu.Unlock()
	err := f.syncSet(dirty)
	if err == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gone {
		return nil
	}
	f.dirty = dirtySet{unknown: true}
	return err
}

func (f *folder) syncSet(dirty dirtySet) error {
	if dirty.unknown {
		return f.syncFileSystem()
	}
	var syncing errgroup.Group // Together, so that they share the journal's commits.
	syncing.SetLimit(16)
	for id, name := range dirty.names {
		syncing.Go(func() error {
			file, _, err := f.openAny(name, id)
			if err != nil {
				return errRenamed
			}
			defer file.Close()
			return file.Sync()
		})
	}
	err := syncing.Wait()
	if errors.Is(err, errRenamed) {
		return f.syncFileSystem()
	}
	return err
}

var errRenamed = errors.New("a changed file is no longer where it was")

func (f *folder) syncFileSystem() error {
	root, err := f.open("", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := unix.Syncfs(int(root.Fd())); err != nil {
		return err
	}
	return root.Sync() // Unlike syncfs, it fails on a file system that has been shut down.
}

// syncUpwards syncs a name and each directory above it, as far as they are still there.
func (f *folder) syncUpwards(name string) error {
	for ; ; name = parentOf(name) {
		if err := f.syncName(name); err != nil {
			return err
		}
		if name == "" {
			return nil
		}
	}
}

func (f *folder) syncName(name string) error {
	file, a, err := f.openAny(name, fileID{})
	if err == unix.ENOENT || err == unix.ENOTDIR || err == unix.ELOOP {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if !hasContent(a) {
		return nil
	}
	return file.Sync()
}

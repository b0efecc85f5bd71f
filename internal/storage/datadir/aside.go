package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/hostfile"
)

// Machines is the kind of a running sandbox that is set aside. An empty file stands for it, and it ends once that is removed.
const Machines = "machines"

const asideFolder = "set-aside"

// Snapshots depend on these two folders, so a batch that has snapshots has links to what was in them.
const (
	imagesFolder   = "images"
	runtimesFolder = "runtimes"
)

// Aside is the folder of a data directory for what its database does not name. Each start that finds some makes a batch there.
type Aside struct {
	dataDir string
	// batch is the name of the batch for what this start sets aside.
	batch string
}

// AsideIn returns a data directory's Aside. The folder is made only when something is set aside.
func AsideIn(dataDir string) Aside {
	return Aside{dataDir: dataDir, batch: time.Now().UTC().Format("20060102T150405.000Z")}
}

// Path returns the path of the folder, or of something in it.
func (a Aside) Path(parts ...string) string {
	return filepath.Join(a.dataDir, asideFolder, filepath.Join(parts...))
}

// Named has the ids that a database names, by their folders.
type Named map[string]map[string]bool

// Add notes that the database names some ids in a folder.
func (n Named) Add(folder string, ids ...string) {
	if n[folder] == nil {
		n[folder] = make(map[string]bool)
	}
	for _, id := range ids {
		n[folder][id] = true
	}
}

// BringBack returns what a database names to its place, as when the newer one has been found again.
func (a Aside) BringBack(named Named) (count int, err error) {
	for _, batch := range namesIn(a.Path()) {
		for _, folder := range recordedFolders {
			ids := slices.DeleteFunc(namesIn(a.Path(batch, folder)), func(id string) bool { return !named[folder][id] })
			returned, err := a.bringBack(batch, folder, ids)
			if err != nil {
				return count, fmt.Errorf("bring back what is in %s: %w", a.Path(batch), err)
			}
			count += returned
		}
	}
	if count == 0 {
		return 0, nil
	}
	return count, hostfile.SyncFileSystem(a.dataDir)
}

func (a Aside) bringBack(batch, folder string, ids []string) (count int, err error) {
	if folder == Snapshots && len(ids) > 0 {
		if err := linkShared(a.Path(batch), a.dataDir); err != nil {
			return 0, err
		}
	}
	for _, id := range ids {
		target := filepath.Join(a.dataDir, folder, id)
		_ = syscall.Rmdir(target) // A start gives a volume that has no directory an empty one.
		if _, err := os.Lstat(target); err == nil {
			continue
		}
		if err := move(a.Path(batch, folder, id), target); err != nil {
			return count, err
		}
		count++
	}
	return count, nil
}

// linkShared links only the EROFS file of each image. A link would not preserve a layer, whose content
// is freed within a file that the project's images share. So the server keeps the images that Images names.
func linkShared(from, to string) error {
	names := []string{runtimesFolder}
	for _, file := range namesIn(filepath.Join(from, imagesFolder)) {
		if filepath.Ext(file) == builtin.Extension {
			names = append(names, filepath.Join(imagesFolder, file))
		}
	}
	for _, name := range names {
		if err := hostfile.LinkTree(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

// Images returns the images that were on the disk when some snapshots were set aside. They must stay there.
func (a Aside) Images() map[string]bool {
	images := make(map[string]bool)
	for _, batch := range namesIn(a.Path()) {
		for _, file := range namesIn(a.Path(batch, imagesFolder)) {
			images[file] = true
		}
	}
	return images
}

func move(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	err := os.Rename(from, to)
	if errors.Is(err, syscall.EXDEV) {
		return fmt.Errorf("%s lies on another file system than %s; move it there yourself, and start again", from, filepath.Dir(to))
	}
	return err
}

// Take sets aside what a database does not name. It leaves, for the start to remove, what isLeftover knows to be
// a crash's leftover. isLeftover is asked only about Ramet's own ids.
func (a Aside) Take(named Named, isLeftover func(folder, id string) bool) error {
	took := false
	for _, folder := range recordedFolders {
		names := slices.DeleteFunc(namesIn(filepath.Join(a.dataDir, folder)), func(name string) bool {
			return named[folder][name] || isUpload(name) || (isID(name) && isLeftover(folder, name))
		})
		if folder == Snapshots && slices.ContainsFunc(names, isID) {
			if err := linkShared(a.dataDir, a.Path(a.batch)); err != nil {
				return err
			}
		}
		for _, name := range names {
			if err := move(filepath.Join(a.dataDir, folder, name), a.Path(a.batch, folder, name)); err != nil {
				return fmt.Errorf("set aside what the database does not name: %w", err)
			}
			took = true
		}
	}
	if !took {
		return nil
	}
	return hostfile.SyncFileSystem(a.dataDir)
}

// isUpload recognizes a volume's file that had not arrived whole.
var isUpload = regexp.MustCompile(`^incoming-[0-9]+$`).MatchString

// TakeMachine notes that a machine is set aside. It needs no sync, since a power cut ends the machine too.
func (a Aside) TakeMachine(id string) error {
	if a.HasMachine(id) {
		return nil
	}
	if err := os.MkdirAll(a.Path(a.batch, Machines), 0o700); err != nil {
		return err
	}
	return os.WriteFile(a.Path(a.batch, Machines, id), nil, 0o600)
}

// HasMachine reports whether a machine is set aside. It says yes if it cannot tell, since a no ends the machine.
func (a Aside) HasMachine(id string) bool {
	batches, err := os.ReadDir(a.Path())
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return slices.ContainsFunc(batches, func(batch fs.DirEntry) bool {
		_, err := os.Lstat(a.Path(batch.Name(), Machines, id))
		return batch.IsDir() && !errors.Is(err, fs.ErrNotExist)
	})
}

// HasSnapshots reports whether any snapshots are set aside. Those may need objects of the archive that the database takes for unused.
func (a Aside) HasSnapshots() bool {
	return slices.ContainsFunc(namesIn(a.Path()), func(batch string) bool {
		return slices.ContainsFunc(namesIn(a.Path(batch, Snapshots)), isID)
	})
}

// Tidy forgets all machines but the given ones, and removes the batches that have nothing left.
func (a Aside) Tidy(machines []string) error {
	for _, batch := range namesIn(a.Path()) {
		for _, id := range namesIn(a.Path(batch, Machines)) {
			if slices.Contains(machines, id) {
				continue
			}
			if err := os.Remove(a.Path(batch, Machines, id)); err != nil {
				return err
			}
		}
		if !isBatch(batch) || len(a.itemsOf(batch)) > 0 {
			continue
		}
		if err := os.RemoveAll(a.Path(batch)); err != nil {
			return err
		}
	}
	return nil
}

var isBatch = regexp.MustCompile(`^[0-9]{8}T[0-9]{6}\.[0-9]{3}Z$`).MatchString

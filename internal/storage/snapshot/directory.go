package snapshot

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/hostfile"
)

// Directory is a directory of snapshots.
type Directory struct {
	dir string
	// removals is held for reading by each removal, and for writing by a backup.
	removals sync.RWMutex
	known    *knownFiles
}

// Open opens a directory of snapshots, and makes it if need be.
func Open(dir string) (*Directory, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return &Directory{dir: dir, known: newKnownFiles()}, hostfile.Sync(filepath.Dir(dir))
}

// Put stores immutable files and a description of their machine. Once it has
// returned they survive a power cut. After an error nothing is left.
func (s *Directory) Put(name string, machine any, files map[string]*os.File) error {
	dir := filepath.Join(s.dir, name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := s.fill(dir, machine, files); err != nil {
		return errors.Join(err, s.Remove(name))
	}
	return nil
}

func (s *Directory) fill(dir string, machine any, files map[string]*os.File) error {
	description := filepath.Join(dir, DescriptionFile)
	written := []string{dir, s.dir, description}
	sums := make(map[string]checksum)
	for member, file := range files {
		path := filepath.Join(dir, member)
		sum, err := s.store(file, path)
		if err != nil {
			return fmt.Errorf("%s: %w", member, err)
		}
		sums[member] = sum
		written = append(written, path)
	}
	encoded, err := encode(versionOf(files), machine, sums)
	if err != nil {
		return err
	}
	if err := os.WriteFile(description, encoded, 0o600); err != nil {
		return err
	}
	return syncTogether(written)
}

// syncTogether syncs all paths at once, so that they share the journal's commits.
func syncTogether(paths []string) error {
	errs := make([]error, len(paths))
	var syncing sync.WaitGroup
	for i, path := range paths {
		syncing.Go(func() { errs[i] = hostfile.Sync(path) })
	}
	syncing.Wait()
	return errors.Join(errs...)
}

// Get reads a snapshot's description, and decodes its part about the machine into machine.
// It returns an errdefs.BadSnapshot error if the description is missing or damaged.
func (s *Directory) Get(name string, machine any) (*Stored, error) {
	encoded, err := os.ReadFile(filepath.Join(s.dir, name, DescriptionFile))
	if err != nil {
		return nil, damaged(DescriptionFile, err)
	}
	c, err := decode(encoded, machine)
	if err != nil {
		return nil, damaged(DescriptionFile, err)
	}
	return &Stored{directory: s, name: name, files: c.Files, description: encoded}, nil
}

// Touch notes that a snapshot is used.
func (s *Directory) Touch(name string) {
	now := time.Now()
	_ = os.Chtimes(filepath.Join(s.dir, name, DescriptionFile), now, now) // It may be gone.
}

// LastUse is when a snapshot was stored or touched, or zero if there is none.
func (s *Directory) LastUse(name string) time.Time {
	if info, err := os.Stat(filepath.Join(s.dir, name, DescriptionFile)); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

// Names lists the snapshots, half-made ones too.
func (s *Directory) Names() ([]string, error) {
	dir, err := os.Open(s.dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	names = slices.DeleteFunc(names, func(name string) bool { return name == hostfile.LostAndFound })
	slices.Sort(names)
	return names, err
}

// IsHalfMade reports whether a snapshot has no description, as when it is being written or removed.
func (s *Directory) IsHalfMade(name string) bool {
	info, err := os.Stat(filepath.Join(s.dir, name, DescriptionFile))
	return errors.Is(err, os.ErrNotExist) || (err == nil && info.Size() == 0)
}

// Bytes returns the disk space of some snapshots, with each shared file counted once.
func (s *Directory) Bytes(names ...string) (total int64) {
	all := make(map[string]int64)
	for _, name := range names {
		maps.Copy(all, s.Files(name))
	}
	for _, bytes := range all {
		total += bytes
	}
	return total
}

// Files returns the disk space of each file of a snapshot, under a key that is the same in all snapshots that share the file.
func (s *Directory) Files(name string) map[string]int64 {
	if name == "" {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Join(s.dir, name)) // One that is gone has none.
	files := make(map[string]int64, len(entries))
	for _, entry := range entries {
		var stat unix.Stat_t
		if err := unix.Stat(filepath.Join(s.dir, name, entry.Name()), &stat); err == nil {
			// The time tells a file from a later one that has been given its inode.
			files[fmt.Sprint(stat.Ino, stat.Mtim.Nano())] = stat.Blocks * 512
		}
	}
	return files
}

// Remove frees what no other snapshot, and no running machine, shares with this one.
func (s *Directory) Remove(name string) error {
	s.removals.RLock()
	defer s.removals.RUnlock()
	s.forget(name)
	return os.RemoveAll(filepath.Join(s.dir, name))
}

// HoldRemovals makes all removals of snapshots and of their files wait until release is called.
func (s *Directory) HoldRemovals() (release func()) {
	s.removals.Lock()
	return s.removals.Unlock
}

func (s *Directory) forget(name string) { s.known.forget(filepath.Join(s.dir, name)) }

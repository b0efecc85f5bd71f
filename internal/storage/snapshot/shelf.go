// Package snapshot keeps saved machines on disk, across restarts and reboots.
//
// Each is a directory: a description, and the immutable, sparse files that it
// lists. Snapshots share a file through hard links, so the file system collects it.
package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/diskmeta"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// Version is the newest format of a snapshot. This build reads all up to it.
const Version = 2

// versionOf gives a snapshot the oldest format that has its manifest, so that older servers read all that they can.
func versionOf(files map[string]*os.File) int {
	if manifest := files["manifest"]; manifest != nil && diskmeta.IsManifest(manifest) {
		return 2
	}
	return 1
}

const descriptionFile = "snapshot.json"

// envelope is the content of descriptionFile.
type envelope struct {
	Version int `json:"version"`
	// CRC32C covers Content, byte for byte.
	CRC32C  uint32          `json:"crc32c"`
	Content json.RawMessage `json:"content"`
}

type content struct {
	Machine json.RawMessage     `json:"machine"`
	Files   map[string]checksum `json:"files"`
}

// Directory is a directory of snapshots.
type Directory struct {
	dir string
	// removals is held for reading by each.
	removals sync.RWMutex
	known    *knownFiles
}

// Open makes the directory if need be.
func Open(dir string) (*Directory, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return &Directory{dir: dir, known: newKnownFiles()}, hostfile.Sync(filepath.Dir(dir))
}

// Put stores immutable files and a description of their machine. Once it has
// returned they survive a power cut. After an error nothing is left.
func (s *Directory) Put(name string, machine any, files map[string]*os.File) (err error) {
	dir := filepath.Join(s.dir, name)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Remove(name))
		}
	}()
	sums := make(map[string]checksum)
	for member, file := range files {
		if sums[member], err = s.store(file, filepath.Join(dir, member)); err != nil {
			return fmt.Errorf("%s: %w", member, err)
		}
	}
	encoded, err := encode(versionOf(files), machine, sums)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, descriptionFile), encoded, 0o600); err != nil {
		return err
	}
	// Together, so that they share the journal's commits.
	paths := []string{dir, s.dir, filepath.Join(dir, descriptionFile)}
	for member := range files {
		paths = append(paths, filepath.Join(dir, member))
	}
	errs := make([]error, len(paths))
	var syncing sync.WaitGroup
	for i, path := range paths {
		syncing.Go(func() { errs[i] = hostfile.Sync(path) })
	}
	syncing.Wait()
	return errors.Join(errs...)
}

// Stored is a snapshot whose description has been read.
type Stored struct {
	shelf       *Directory
	name        string
	files       map[string]checksum
	description []byte
}

// Version returns the snapshot's own format, which may be older than the newest that this build reads.
func (s *Stored) Version() int {
	var e envelope
	_ = json.Unmarshal(s.description, &e) // Get has decoded it.
	return e.Version
}

// Get decodes a snapshot's description into machine.
func (s *Directory) Get(name string, machine any) (*Stored, error) {
	encoded, err := os.ReadFile(filepath.Join(s.dir, name, descriptionFile))
	if err != nil {
		return nil, damaged(descriptionFile, err)
	}
	c, err := decode(encoded)
	if err == nil {
		err = json.Unmarshal(c.Machine, machine)
	}
	if err != nil {
		return nil, damaged(descriptionFile, err)
	}
	return &Stored{shelf: s, name: name, files: c.Files, description: encoded}, nil
}

func decode(encoded []byte) (c content, err error) {
	var e envelope
	switch err := json.Unmarshal(encoded, &e); {
	case err != nil:
		return c, err
	case e.Version < 1 || e.Version > Version:
		return c, fmt.Errorf("it has format %d, and this build knows 1 to %d", e.Version, Version)
	case crc32.Checksum(e.Content, castagnoli) != e.CRC32C:
		return c, errChecksum
	}
	err = json.Unmarshal(e.Content, &c)
	return c, err
}

var errChecksum = errors.New("its checksum is wrong")

func damaged(member string, err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err // The host's paths are not the caller's business.
	}
	return errdefs.New(errdefs.BadSnapshot, "the snapshot's %s cannot be used: %v", member, err)
}

// Open returns one of the snapshot's files, once it is known to be whole.
func (s *Stored) Open(member string) (*os.File, error) {
	want, ok := s.files[member]
	if !ok {
		return nil, damaged(member, os.ErrNotExist)
	}
	path := filepath.Join(s.shelf.dir, s.name, member)
	file, err := os.Open(path)
	if err == nil {
		if err = s.shelf.verify(file, path, want); err == nil {
			return file, nil
		}
		_ = file.Close()
	}
	return nil, damaged(member, err)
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
	info, err := os.Stat(filepath.Join(s.dir, name, descriptionFile))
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

// Files returns the disk space of each of a snapshot's, under a key that is the same in all that share it.
func (s *Directory) Files(name string) map[string]int64 {
	if name == "" {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Join(s.dir, name)) // One that is gone has none.
	files := make(map[string]int64, len(entries))
	for _, entry := range entries {
		var stat unix.Stat_t
		if unix.Stat(filepath.Join(s.dir, name, entry.Name()), &stat) == nil {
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

// HoldRemovals makes removals wait.
func (s *Directory) HoldRemovals() (release func()) {
	s.removals.Lock()
	return s.removals.Unlock
}

func (s *Directory) forget(name string) { s.known.forget(filepath.Join(s.dir, name)) }

// Name returns the name that the snapshot is stored under.
func (s *Stored) Name() string { return s.name }

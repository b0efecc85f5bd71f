// Package contentstore keeps each distinct content of a project's image files once, and writes the maps of its layers.
// Package layerdata reads them.
//
// The maps and the file of data are all that is stored for good. The ledger, which finds content by its hash and counts
// the maps that name it, follows from the maps. It is trusted only if it was closed in good order, and is made anew otherwise.
package contentstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
	"ramet/internal/sys/hostfile"
)

// idleTime is how long the ledger stays open after its last use. A closed store takes no memory and no descriptor.
const idleTime = 5 * time.Second

// Store is one project's content. Only one Store may use a project's directory at a time.
type Store struct {
	imagesDir string
	scope     string
	dir       string

	// mu guards the fields below, and the ledger.
	mu sync.Mutex
	// ledger is nil while the store is idle.
	ledger  *ledger
	writers int
	idle    *time.Timer
}

// New touches no file. The names of the project's layers begin with scope.
func New(imagesDir, scope string) *Store {
	return &Store{imagesDir: imagesDir, scope: scope, dir: layerdata.ContentDir(imagesDir, scope)}
}

func (s *Store) mapPath(layer string) string {
	return filepath.Join(s.imagesDir, layer+layerdata.MapExtension)
}

// openLocked must be followed by restLocked.
func (s *Store) openLocked() error {
	if s.ledger != nil {
		return nil
	}
	if err := makeFiles(s.dir); err != nil {
		return err
	}
	opened, err := openLedger(s.dir, s.eachMap)
	s.ledger = opened
	return err
}

// restLocked has the ledger closed, unless it is used again soon.
func (s *Store) restLocked() {
	if s.writers > 0 {
		return
	}
	if s.ledger != nil && s.ledger.isInDoubt {
		_ = s.closeLocked() // The next use makes it anew.
		return
	}
	if s.idle == nil {
		s.idle = time.AfterFunc(idleTime, func() { _ = s.Close() }) // After a failure, the next use makes the ledger anew.
	}
	s.idle.Reset(idleTime)
}

// Close writes the ledger back, unless a writer is at work. The store can be used again.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writers > 0 {
		return nil
	}
	return s.closeLocked()
}

func (s *Store) closeLocked() error {
	if s.idle != nil {
		s.idle.Stop()
	}
	if s.ledger == nil {
		return nil
	}
	open := s.ledger
	s.ledger = nil
	return open.close()
}

// Remove takes away the maps of some layers that nobody reads, and frees the content that no other map names.
func (s *Store) Remove(layers ...string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.restLocked()
	if err := s.openLocked(); err != nil {
		// A ledger that cannot be opened must not keep anything from being removed. The next opening frees the content.
		_, unlinkErr := s.unlinkMaps(layers)
		return errors.Join(unlinkErr, s.distrustLedger(), s.openLocked())
	}
	references, err := s.unlinkMaps(layers)
	if err == nil && len(s.ledger.damaged) == 0 {
		return s.ledger.release(references)
	}
	s.ledger.isInDoubt = true
	if s.writers > 0 {
		return err
	}
	// The last of the damaged maps may just have gone.
	return errors.Join(err, s.closeLocked(), s.checkFreeingLocked())
}

// DamageError says that no content of a project is freed until some of its layers have been removed.
type DamageError struct{ Layers []string }

func (e *DamageError) Error() string {
	return fmt.Sprintf("nothing is freed until the images with these layers are removed, whose maps are damaged: %s", strings.Join(e.Layers, ", "))
}

// CheckFreeing returns an error if Remove would free no content now. That is a *DamageError if the removal of some layers would help.
func (s *Store) CheckFreeing() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := os.Stat(s.dir); errors.Is(err, fs.ErrNotExist) {
		return nil // The project has no content.
	}
	defer s.restLocked()
	return s.checkFreeingLocked()
}

func (s *Store) checkFreeingLocked() error {
	if err := s.openLocked(); err != nil {
		return err
	}
	if len(s.ledger.damaged) > 0 {
		return &DamageError{Layers: s.ledger.damaged}
	}
	return nil
}

func (s *Store) distrustLedger() error {
	err := os.Remove(filepath.Join(s.dir, segmentsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// unlinkMaps returns what the maps named. From then on no filler writes through them, and no power cut brings them back.
func (s *Store) unlinkMaps(layers []string) ([]layerdata.Reference, error) {
	unlock, err := layerdata.LockContent(s.dir, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	var all []layerdata.Reference
	var failures []error
	for _, layer := range layers {
		references, err := readReferences(s.mapPath(layer))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		all = append(all, references...)
		failures = append(failures, err, os.Remove(s.mapPath(layer)))
	}
	unlock()
	failures = append(failures, hostfile.Sync(s.imagesDir))
	return all, errors.Join(failures...)
}

// Bytes returns the disk space of the content and of its ledger, without that of the maps.
func (s *Store) Bytes() (total int64) {
	for _, name := range []string{layerdata.DataFile, layerdata.StatesFile, tableFile, segmentsFile} {
		info, err := os.Stat(filepath.Join(s.dir, name))
		if err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
	}
	return total
}

package snapshot

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"ramet/internal/sys/hostfile"
)

// A snapshot whose files are kept elsewhere is hollow. It has only its description,
// which still says what it needs, and what its files must be when they come back.

// FileNames returns the names of the snapshot's files.
func (s *Stored) FileNames() []string { return slices.Sorted(maps.Keys(s.files)) }

// FileSize returns that of one of them.
func (s *Stored) FileSize(member string) int64 { return s.files[member].Size }

func (s *Stored) path(member string) string { return filepath.Join(s.shelf.dir, s.name, member) }

// Description is what Describe takes.
func (s *Stored) Description() []byte { return s.description }

// PutDescription makes a hollow snapshot of another shelf's. It leaves any files that it has.
func (s *Directory) PutDescription(name string, description []byte) error {
	if err := os.MkdirAll(filepath.Join(s.dir, name), 0o700); err != nil {
		return err
	}
	return hostfile.Replace(filepath.Join(s.dir, name, descriptionFile), description)
}

// RemoveFiles removes all but the description.
func (s *Stored) RemoveFiles() (err error) {
	s.shelf.removals.RLock()
	defer s.shelf.removals.RUnlock()
	s.shelf.forget(s.name)
	for member := range s.files {
		if failure := os.Remove(s.path(member)); !errors.Is(failure, os.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// RestoreFile gives a file back, if it is then whole. fill is given an empty one of the right size.
func (s *Stored) RestoreFile(member string, fill func(*os.File) error) error {
	_ = os.Remove(s.path(member)) // It may be what a crash has left, and others may share it.
	file, err := os.OpenFile(s.path(member), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = file.Truncate(s.files[member].Size); err == nil {
		err = fill(file)
	}
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return s.check(member)
}

// LinkFile is Refill with a file of another snapshot's.
func (s *Stored) LinkFile(member, otherName, otherMember string) error {
	_ = os.Remove(s.path(member))
	if err := os.Link(filepath.Join(s.shelf.dir, otherName, otherMember), s.path(member)); err != nil {
		return err
	}
	return s.check(member)
}

// check also syncs the file, which whoever has shared it may not have done yet.
func (s *Stored) check(member string) error {
	file, err := s.Open(member)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), hostfile.Sync(s.path("")))
}

// Touch notes that a snapshot is used.
func (s *Directory) Touch(name string) {
	now := time.Now()
	_ = os.Chtimes(filepath.Join(s.dir, name, descriptionFile), now, now) // It may be gone.
}

// LastUse is when a snapshot was stored or touched, or zero if there is none.
func (s *Directory) LastUse(name string) time.Time {
	if info, err := os.Stat(filepath.Join(s.dir, name, descriptionFile)); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

// ReadSparse gives take the parts of a sparse file that are not all zeros, in order. They begin at multiples of 4 KiB.
func ReadSparse(file *os.File, size int64, take func(data []byte, offset int64) error) error {
	_, err := scan(file, size, take)
	return err
}

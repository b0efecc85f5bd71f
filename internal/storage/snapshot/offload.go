package snapshot

import (
	"errors"
	"os"
	"path/filepath"

	"ramet/internal/sys/hostfile"
)

// A snapshot whose files are in an object store has only its description here.
// That still says what it needs, and what its files must be when they come back.

// PutDescription stores the description of another host's snapshot. It leaves any files that the snapshot has here.
func (s *Directory) PutDescription(name string, description []byte) error {
	if err := os.MkdirAll(filepath.Join(s.dir, name), 0o700); err != nil {
		return err
	}
	return hostfile.Replace(filepath.Join(s.dir, name, DescriptionFile), description)
}

// RemoveFiles removes all but the description.
func (s *Stored) RemoveFiles() error {
	s.directory.removals.RLock()
	defer s.directory.removals.RUnlock()
	s.directory.forget(s.name)
	var errs []error
	for member := range s.files {
		if err := os.Remove(s.path(member)); !errors.Is(err, os.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// RestoreFile puts one of the snapshot's files back, and checks it. fill is given an empty file of the right size.
func (s *Stored) RestoreFile(member string, fill func(*os.File) error) error {
	_ = os.Remove(s.path(member)) // It may be what a crash has left, and others may share it.
	file, err := os.OpenFile(s.path(member), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	fillErr := fillAndSync(file, s.files[member].Size, fill)
	if err := errors.Join(fillErr, file.Close()); err != nil {
		return err
	}
	return s.check(member)
}

func fillAndSync(file *os.File, size int64, fill func(*os.File) error) error {
	if err := file.Truncate(size); err != nil {
		return err
	}
	if err := fill(file); err != nil {
		return err
	}
	return file.Sync()
}

// LinkFile is RestoreFile with a hard link to a file of another snapshot.
func (s *Stored) LinkFile(member, otherName, otherMember string) error {
	_ = os.Remove(s.path(member))
	if err := os.Link(filepath.Join(s.directory.dir, otherName, otherMember), s.path(member)); err != nil {
		return err
	}
	return s.check(member)
}

// check verifies a file and syncs it, which the snapshot that it is shared with may not have done yet.
func (s *Stored) check(member string) error {
	file, err := s.Open(member)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); err != nil {
		return err
	}
	return hostfile.Sync(s.path(""))
}

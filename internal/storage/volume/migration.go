package volume

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"ramet/internal/sys/hostfile"
)

// In a fleet, all of a project's volumes are on one node, and move together. The store lists only this node's.

// arrivals returns the directory in which a project's volumes wait, until the store says that they belong to this node.
func (s *Service) arrivals(project string) string {
	return filepath.Join(filepath.Dir(s.config.Dir), "arrivals", fmt.Sprintf("%.8x", sha256.Sum256([]byte(project))))
}

// Pack implements fleet.VolumeHost. Nothing may write to the project's volumes meanwhile.
func (s *Service) Pack(project string, to io.Writer) error {
	// The volumes may have arrived here without being used since.
	if err := s.Adopt(context.Background(), project); err != nil {
		return err
	}
	dirs := make(map[string]string)
	for _, f := range s.ownedBy(project) {
		if err := f.storeIDs(); err != nil {
			return err
		}
		dirs[f.ID] = f.path
	}
	return s.config.Pack(to, dirs)
}

// Receive implements fleet.VolumeHost.
func (s *Service) Receive(project string, from io.Reader) error {
	if err := os.RemoveAll(s.arrivals(project)); err != nil {
		return err
	}
	return s.config.Unpack(from, s.arrivals(project))
}

// adoptArrived gives a volume the directory that has arrived for it, if any.
func (s *Service) adoptArrived(record Record) error {
	arrived := filepath.Join(s.arrivals(record.Project), "volumes")
	err := os.Rename(filepath.Join(arrived, record.ID), s.pathOf(record.ID))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := hostfile.Sync(s.config.Dir); err != nil {
		return err
	}
	return hostfile.Sync(arrived)
}

// Adopt implements fleet.VolumeHost.
func (s *Service) Adopt(ctx context.Context, project string) error {
	if _, err := os.Stat(s.arrivals(project)); err != nil {
		return nil //nolint:nilerr // Nothing has arrived.
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	records, err := s.config.Store.Volumes(ctx)
	if err != nil {
		return err
	}
	for _, record := range records {
		if record.Project != project || s.folderByID(record.ID) != nil {
			continue
		}
		if err := s.adoptArrived(record); err != nil {
			return err
		}
		s.add(record, s.pathOf(record.ID))
	}
	return os.RemoveAll(s.arrivals(project))
}

// Drop implements fleet.VolumeHost.
func (s *Service) Drop(project string) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	var errs []error
	for _, f := range s.ownedBy(project) {
		s.remove(f.ID)
		f.abandon()
		errs = append(errs, os.RemoveAll(f.path))
	}
	return errors.Join(errs...)
}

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
	"slices"

	"ramet/internal/sys/hostfile"
)

// In a fleet, all of a project's volumes are on one node, and move together. The store lists only this node's.

// arrivals is a directory beside the volumes'. What it has for a project is taken up once the store says that they are here.
func (s *Service) arrivals(project string) string {
	return filepath.Join(filepath.Dir(s.config.Dir), "arrivals", fmt.Sprintf("%.8x", sha256.Sum256([]byte(project))))
}

func (s *Service) ownedBy(project string) []*folder {
	return slices.DeleteFunc(s.visibleTo(project), func(f *folder) bool { return f.Host })
}

// Pack implements fleet.VolumeHost. Nothing may write to them meanwhile.
func (s *Service) Pack(project string, to io.Writer) error {
	if err := s.Adopt(context.Background(), project); err != nil { // Nothing may have used them since they came.
		return err
	}
	dirs := make(map[string]string)
	for _, f := range s.ownedBy(project) {
		if err := f.keepIDs(); err != nil {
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

// takeUp gives a volume the directory that has arrived for it, if any.
func (s *Service) takeUp(record Record) error {
	arrived := filepath.Join(s.arrivals(record.Project), "volumes")
	err := os.Rename(filepath.Join(arrived, record.ID), filepath.Join(s.config.Dir, record.ID))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(hostfile.Sync(s.config.Dir), hostfile.Sync(arrived))
}

// Adopt implements fleet.VolumeHost.
func (s *Service) Adopt(ctx context.Context, project string) error {
	if _, err := os.Stat(s.arrivals(project)); err != nil {
		return nil //nolint:nilerr // Nothing has arrived.
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	records, err := s.config.Store.Volumes(ctx)
	for _, record := range records {
		if _, _, missing := s.ByID(project, record.ID); record.Project == project && missing != nil && err == nil {
			if err = s.takeUp(record); err == nil {
				s.add(record, filepath.Join(s.config.Dir, record.ID))
			}
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(s.arrivals(project))
}

// Drop implements fleet.VolumeHost.
func (s *Service) Drop(project string) (err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	for _, f := range s.ownedBy(project) {
		s.mu.Lock()
		delete(s.folders, f.ID)
		s.mu.Unlock()
		f.abandon()
		err = errors.Join(err, os.RemoveAll(f.path))
	}
	return err
}

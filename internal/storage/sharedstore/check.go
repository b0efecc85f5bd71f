package sharedstore

import (
	"context"
	"errors"
	"io/fs"

	"ramet/internal/sys/errdefs"
)

// Check returns an error if the bucket does not answer, or has none of a few objects that the records list.
func (s *Store) Check(ctx context.Context) error {
	names, err := s.config.Records.SomeObjects(ctx)
	if err != nil || len(names) == 0 {
		return err
	}
	for _, name := range names {
		isPresent, err := s.hasObject(ctx, name)
		if err != nil {
			return err
		}
		if isPresent {
			s.bucketChecked.Store(true)
			return nil
		}
	}
	return errdefs.New(errdefs.Unavailable, "this server's %s lacks what has been stored in %s; %s", s.config.Flag, s.config.Name, s.config.Remedy)
}

// checkOnce is Check until that has found an object.
func (s *Store) checkOnce(ctx context.Context) error {
	if s.bucketChecked.Load() {
		return nil
	}
	return s.Check(ctx)
}

// Sample looks in the bucket for a few objects that the records list, and counts how many it finds.
func (s *Store) Sample(ctx context.Context) (present, missing int, err error) {
	names, err := s.config.Records.SomeObjects(ctx)
	if err != nil {
		return 0, 0, err
	}
	for _, name := range names {
		isPresent, err := s.hasObject(ctx, name)
		if err != nil {
			return 0, 0, err
		}
		if isPresent {
			present++
		}
	}
	return present, len(names) - present, nil
}

func (s *Store) hasObject(ctx context.Context, name string) (bool, error) {
	_, err := s.objects.Size(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, s.objects.Unreachable(err)
	}
	return true, nil
}

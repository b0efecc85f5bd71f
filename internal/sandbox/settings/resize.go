package settings

import (
	"context"
	"errors"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

// Size is the part of a sandbox's resources that can change. A zero field stays as it is.
type Size struct {
	CPUs, MemoryMiB, DiskMiB int
}

// Resize changes a sandbox's size. Its programs run on.
func (s *Service) Resize(ctx context.Context, project, id string, size Size) (sandbox.Record, error) {
	return s.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(_ context.Context, in *instance.Instance) (sandbox.Record, error) {
			before := in.Record()
			record, err := s.withSize(before, size)
			if err != nil || record.Resources == before.Resources {
				return record, err
			}
			return record, s.resizeRunning(in, record)
		},
		Paused: func(_ context.Context, paused sandbox.Record) (sandbox.Record, error) {
			record, err := s.withSize(paused, size)
			if err != nil {
				return sandbox.Record{}, err
			}
			if err := s.checkCouldResume(paused, record.Resources); err != nil {
				return sandbox.Record{}, err
			}
			return record, s.Sandboxes.Commit(&record)
		},
	})
}

func (s *Service) withSize(record sandbox.Record, size Size) (sandbox.Record, error) {
	from := record.Resources
	record.Resources = sandbox.Resources{CPUs: size.CPUs, MemoryMiB: size.MemoryMiB, DiskMiB: size.DiskMiB}.Over(from)
	return record, s.Limits.CheckResize(from, record.Resources)
}

// checkCouldResume refuses a size in which a paused sandbox could not resume.
func (s *Service) checkCouldResume(paused sandbox.Record, to sandbox.Resources) error {
	grows := to.CPUs > paused.CPUs || to.MemoryMiB > paused.MemoryMiB
	if grows && s.passesQuota(paused.Project, to) {
		return errdefs.New(errdefs.LimitReached, "this size alone would pass the project's quota")
	}
	if to.MemoryMiB >= paused.MemoryMiB {
		return nil
	}
	saved, err := s.Checkpoints.Load(paused.Snapshot, sandbox.FilesOnly)
	if err != nil {
		return err
	}
	defer saved.Close()
	if to.MemoryMiB < saved.Resources().MemoryMiB {
		return errdefs.New(errdefs.Conflict, "only a running sandbox can show that it fits into less memory; resume it first")
	}
	return nil
}

func (s *Service) passesQuota(project string, size sandbox.Resources) bool {
	most, _ := s.Quotas.Get(project)
	return (most.CPUs > 0 && size.CPUs > most.CPUs) || (most.MemoryMiB > 0 && size.MemoryMiB > most.MemoryMiB)
}

// resizeRunning gives an instance a record that has other resources.
func (s *Service) resizeRunning(in *instance.Instance, record sandbox.Record) error {
	<-in.Connected()
	settle, err := in.Reservation().Resize(record.Resources)
	if err != nil {
		return err
	}
	defer func() { settle(in.Record().Resources) }()
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeouts.Start())
	defer cancel()
	if record.Isolation == sandbox.MicroVM {
		return s.resizeRecordFirst(ctx, in, record)
	}
	return s.resizeMachineFirst(ctx, in, record)
}

// resizeMachineFirst lets the guest refuse. If the server dies in between, the next one undoes the change.
func (s *Service) resizeMachineFirst(ctx context.Context, in *instance.Instance, record sandbox.Record) error {
	from := in.Record().Resources
	if err := in.Machine().Resize(ctx, from, record.Resources); err != nil {
		return err
	}
	if err := s.Sandboxes.Update(&record); err != nil {
		undoErr := in.Machine().Resize(ctx, record.Resources, from)
		return errors.Join(err, undoErr)
	}
	in.SetRecord(record)
	in.TakeReading()
	return nil
}

// resizeRecordFirst is for a microVM, whose disk cannot shrink back. If the server dies in between, the next one finishes the change.
func (s *Service) resizeRecordFirst(ctx context.Context, in *instance.Instance, record sandbox.Record) error {
	from := in.Record().Resources
	if err := s.Sandboxes.Update(&record); err != nil {
		return err
	}
	in.SetRecord(record)
	in.TakeReading()
	return in.Machine().Resize(ctx, from, record.Resources)
}

package settings

import (
	"context"
	"errors"
	"slices"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
)

// SetMounts replaces a sandbox's mounts. Files that are open on a mount which it loses go stale.
func (s *Service) SetMounts(ctx context.Context, project, id string, wanted []sandbox.Mount) (sandbox.Record, error) {
	if err := s.Cluster.PullToVolumes(ctx, project, id, wanted); err != nil {
		return sandbox.Record{}, err
	}
	return s.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(ctx context.Context, in *instance.Instance) (sandbox.Record, error) {
			return s.setMountsRunning(ctx, in, wanted)
		},
		Paused: func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			return s.commitMounts(ctx, paused, wanted)
		},
	})
}

func (s *Service) commitMounts(ctx context.Context, record sandbox.Record, wanted []sandbox.Mount) (sandbox.Record, error) {
	if err := record.RefuseBuildStep(); err != nil {
		return sandbox.Record{}, err
	}
	mounts, err := sandbox.ResolveMounts(ctx, s.Attachments.Volumes, record.Project, wanted, record.Mounts)
	if err != nil {
		return sandbox.Record{}, err
	}
	record.Mounts = mounts
	if err := s.Cluster.CheckAffinity(ctx, record); err != nil {
		return sandbox.Record{}, err
	}
	return record, s.Sandboxes.Commit(&record)
}

func (s *Service) setMountsRunning(ctx context.Context, in *instance.Instance, wanted []sandbox.Mount) (sandbox.Record, error) {
	<-in.Connected()
	before := in.Record()
	record, err := s.commitMounts(ctx, before, wanted)
	if err != nil {
		return sandbox.Record{}, err
	}
	mountErr := s.Attachments.Mount(in.Machine(), record)
	if mountErr == nil {
		in.SetRecord(record)
		return record, nil
	}

	// Only the new mounts are undone. A guest that was told in vain to give a volume up must not get that volume back.
	isNew := func(mount sandbox.Mount) bool { return !slices.Contains(before.Mounts, mount) }
	record.Mounts = slices.DeleteFunc(slices.Clone(record.Mounts), isNew)
	s.Attachments.TryToMount(in.Machine(), record)
	updateErr := s.Sandboxes.Update(&record)
	in.SetRecord(record)
	return record, errors.Join(mountErr, updateErr)
}

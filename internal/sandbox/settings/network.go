package settings

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
)

// SetNetwork changes a sandbox's network. When it returns, the connections that the new settings forbid are cut.
// If it fails, the old settings hold.
func (s *Service) SetNetwork(ctx context.Context, project, id string, edit func(*sandbox.Network) error) (sandbox.Record, error) {
	mustMigrate := false
	record, err := s.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(ctx context.Context, in *instance.Instance) (sandbox.Record, error) {
			record, wanted, err := s.withNetwork(ctx, in.Record(), edit)
			if err != nil {
				return sandbox.Record{}, err
			}
			err = s.Cluster.CheckAffinity(ctx, record)
			mustMigrate = sandbox.IsDeclined(err) // Its new link is on another node.
			if err == nil {
				err = s.trustForFirstSecret(in, record.Network)
			}
			if err != nil && !mustMigrate {
				return sandbox.Record{}, err
			}
			if err := s.Gateway.BindSecrets(ctx, project, wanted); err != nil {
				return sandbox.Record{}, err
			}
			if mustMigrate {
				return s.Lifecycle.PauseLockedAs(in, record, sandbox.PauseOptions{Cause: sandbox.Moved, Notice: "it joins a link"})
			}
			return record, s.setNetworkRunning(in, record)
		},
		Paused: func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			record, wanted, err := s.withNetwork(ctx, paused, edit)
			if err != nil {
				return sandbox.Record{}, err
			}
			err = s.Cluster.CheckAffinity(ctx, record)
			if err != nil && !sandbox.IsDeclined(err) { // Its resume will find the link's node.
				return sandbox.Record{}, err
			}
			if err := s.Gateway.BindSecrets(ctx, project, wanted); err != nil {
				return sandbox.Record{}, err
			}
			return record, s.Sandboxes.Commit(&record)
		},
	})
	if err != nil || !mustMigrate {
		return record, err
	}
	s.Cluster.HandOff(record)
	return s.Sandboxes.Get(ctx, project, record.ID)
}

// withNetwork returns the changed record, and its settings as they were before they were sealed.
func (s *Service) withNetwork(ctx context.Context, record sandbox.Record, edit func(*sandbox.Network) error) (sandbox.Record, sandbox.Network, error) {
	if err := record.RefuseBuildStep(); err != nil {
		return sandbox.Record{}, sandbox.Network{}, err
	}
	wanted := record.Network
	if err := edit(&wanted); err != nil {
		return sandbox.Record{}, sandbox.Network{}, err
	}
	if err := s.Attachments.CheckNetwork(ctx, record.Project, record.Network, wanted); err != nil {
		return sandbox.Record{}, sandbox.Network{}, err
	}
	record.Network = s.Gateway.Seal(record.Project, wanted)
	return record, wanted, nil
}

// trustForFirstSecret asks the guest only for its first secret, so that it cannot hold up its own confinement.
func (s *Service) trustForFirstSecret(in *instance.Instance, wanted sandbox.Network) error {
	if !wanted.HasSecrets() || in.Record().Network.HasSecrets() {
		return nil
	}
	agent, err := in.Agent()
	if err != nil {
		return err
	}
	return s.Attachments.Trust(agent, wanted)
}

func (s *Service) setNetworkRunning(in *instance.Instance, record sandbox.Record) error {
	if err := s.Sandboxes.Commit(&record); err != nil {
		return err
	}
	in.SetRecord(record)
	s.Gateway.Update(record)
	return nil
}

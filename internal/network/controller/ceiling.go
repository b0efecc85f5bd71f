package controller

import (
	"cmp"
	"context"
	"reflect"

	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
)

// Ceiling is the operator's say on one project. A sandbox can only narrow it.
type Ceiling struct {
	control.Rules
	// Limits hold for each of its sandboxes.
	traffic.Limits
	// PrivatePorts has every port URL need a token or a link.
	PrivatePorts bool `json:"private_ports,omitempty"`
}

// Ceiling returns a project's.
func (s *Service) Ceiling(project string) Ceiling {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ceilings[project]
}

// SetCeiling replaces a project's, for its running sandboxes too.
func (s *Service) SetCeiling(ctx context.Context, project string, ceiling Ceiling) error {
	_, err := ceiling.Layer("", "")
	if err := cmp.Or(err, ceiling.Check("")); err != nil {
		return err
	}
	if err := s.config.Store.PutCeiling(context.WithoutCancel(ctx), project, ceiling); err != nil {
		return err
	}
	return s.ReloadCeilings(context.WithoutCancel(ctx))
}

// ReloadCeilings puts the stored ones in force.
func (s *Service) ReloadCeilings(ctx context.Context) error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	ceilings, err := s.config.Store.Ceilings(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	old := s.ceilings
	s.ceilings = ceilings
	s.mu.Unlock()
	s.refresh(func(p *plugged) bool { return !reflect.DeepEqual(old[p.record.Project], ceilings[p.record.Project]) })
	return nil
}

// IsPublic reports whether anyone may use a port URL.
func (s *Service) IsPublic(record sandbox.Record, port uint16) bool {
	return record.Network.IsPublic(port) && !s.Ceiling(record.Project).PrivatePorts
}

// mostUnder returns the limits of a sandbox that sets none of its own.
func (s *Service) mostUnder(ceiling Ceiling) traffic.Limits {
	most := ceiling.Under(s.config.Limits)
	most.Connections = cmp.Or(most.Connections, traffic.DefaultConnections)
	return most
}

package controller

import (
	"cmp"
	"context"
	"reflect"

	"ramet/internal/network/egress"
	"ramet/internal/network/gateway/control"
	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
)

// Ceiling is the operator's network policy for one project. A sandbox can only narrow it.
type Ceiling struct {
	control.Rules
	// Limits hold for each of its sandboxes.
	traffic.Limits
	// PrivatePorts has every port URL need a token or a link.
	PrivatePorts bool `json:"private_ports,omitempty"`
}

// Ceiling returns a project's ceiling.
func (s *Service) Ceiling(project string) Ceiling {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ceilings[project]
}

// SetCeiling replaces a project's ceiling, for its running sandboxes too.
func (s *Service) SetCeiling(ctx context.Context, project string, ceiling Ceiling) error {
	if _, err := ceiling.Layer("", ""); err != nil {
		return err
	}
	if err := ceiling.Check(""); err != nil {
		return err
	}
	if err := s.config.Store.PutCeiling(context.WithoutCancel(ctx), project, ceiling); err != nil {
		return err
	}
	return s.ReloadCeilings(context.WithoutCancel(ctx))
}

// ReloadCeilings puts the stored ceilings in force.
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
	s.reconfigure(func(r sandbox.Record) bool { return !reflect.DeepEqual(old[r.Project], ceilings[r.Project]) })
	return nil
}

// IsPublic reports whether anyone may use a port URL.
func (s *Service) IsPublic(record sandbox.Record, port uint16) bool {
	return record.Network.IsPublic(port) && !s.Ceiling(record.Project).PrivatePorts
}

// limitsUnder returns the limits of a sandbox that sets none of its own.
func (s *Service) limitsUnder(ceiling Ceiling) traffic.Limits {
	limits := ceiling.Under(s.config.Limits)
	limits.Connections = cmp.Or(limits.Connections, traffic.DefaultConnections)
	return limits
}

// operatorPolicy returns the layers that hold for all of a project's sandboxes. Both were checked when they were set.
func (s *Service) operatorPolicy(project string) egress.Policy {
	serverLayer, _ := s.config.Ceiling.Layer("server", "")
	projectLayer, _ := s.Ceiling(project).Layer("project", "")
	return egress.Policy{serverLayer, projectLayer}
}

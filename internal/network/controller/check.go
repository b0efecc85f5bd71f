package controller

import (
	"context"
	"slices"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Check implements sandbox.Gateway. A setting that was allowed before may stay, since otherwise no other setting could be changed.
func (s *Service) Check(ctx context.Context, project string, old, wanted sandbox.Network) error {
	ceiling := s.Ceiling(project)
	if ceiling.PrivatePorts && opensPort(old, wanted) {
		return errdefs.New(errdefs.PermissionDenied, "the operator allows this project no public ports")
	}
	limits := s.limitsUnder(ceiling)
	if wanted.Connections > max(limits.Connections, old.Connections) {
		return errdefs.Field("network.max_connections", "the operator allows at most %d", limits.Connections)
	}
	for _, name := range wanted.Secrets {
		if slices.Contains(old.Secrets, name) {
			continue
		}
		if err := s.checkSecret(ctx, project, name); err != nil {
			return err
		}
	}
	pending, err := s.newBindings(ctx, project, wanted)
	if err != nil {
		return err
	}
	return s.checkNewHeaders(ctx, project, wanted.Headers, pending)
}

func opensPort(old, wanted sandbox.Network) bool {
	if wanted.Public && !old.Public {
		return true
	}
	return slices.ContainsFunc(wanted.PublicPorts, func(port int) bool { return !old.IsPublic(uint16(port)) })
}

func (s *Service) checkSecret(ctx context.Context, project, name string) error {
	secret, _, err := s.config.Vault.Reveal(ctx, project, name)
	if errdefs.Is(err, errdefs.NotFound) {
		return errdefs.Field("network.secrets", "%v", err)
	}
	if err != nil {
		return err
	}
	if secret.Unbound {
		return errdefs.Field("network.secrets", "the secret %s has no hosts; set it again with some", name)
	}
	return nil
}

// checkNewHeaders passes over the sealed headers, which were checked when they were added.
func (s *Service) checkNewHeaders(ctx context.Context, project string, headers []sandbox.Header, pending bindings) error {
	room := maxHeaderBytes
	for _, h := range headers {
		if h.Sealed != nil {
			continue
		}
		_, err := s.expandHeader(ctx, project, h, pending, &room)
		if errdefs.Is(err, errdefs.NotFound) || errdefs.Is(err, errdefs.Invalid) {
			return errdefs.Field("network.rules", "%v", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

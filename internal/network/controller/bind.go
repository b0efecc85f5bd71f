package controller

import (
	"context"
	"slices"
	"strings"

	"ramet/internal/project/secrets"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// BindSecrets binds each secret that has no hosts yet to those that some headers send it to.
// E2B's API has no other way to say where a secret goes. The caller must be one who may change secrets.
func (s *Service) BindSecrets(ctx context.Context, project string, headers []sandbox.Header) error {
	bindings, err := s.firstUses(ctx, project, headers)
	if err != nil {
		return err
	}
	for name, binding := range bindings {
		if err := s.config.Vault.Bind(ctx, project, name, binding); err != nil {
			return err
		}
		s.refreshSecret(project, name)
	}
	return nil
}

// firstUses passes over what is malformed, which Check then refuses.
func (s *Service) firstUses(ctx context.Context, project string, headers []sandbox.Header) (map[string]secrets.Binding, error) {
	bindings := make(map[string]secrets.Binding)
	for _, h := range headers[:min(len(headers), sandbox.MaxHeaders)] {
		host, err := secrets.CheckHeader(h.Host, h.Name, h.Value)
		if err != nil {
			continue
		}
		for _, reference := range secretReference.FindAllStringSubmatch(h.Value, maxReferences) {
			secret, _, err := s.reveal(ctx, project, reference[1])
			if err != nil && !errdefs.Is(err, errdefs.NotFound) {
				return nil, err
			}
			if !secret.Unbound {
				continue
			}
			binding := bindings[secret.Name]
			if binding.Header != "" && !strings.EqualFold(binding.Header, h.Name) {
				return nil, errdefs.Field("network.rules", "the secret %s is in both %s and %s, and a secret goes in one header only; make a second secret", secret.Name, binding.Header, h.Name)
			}
			binding.Header = h.Name
			if !slices.Contains(binding.Hosts, host) {
				binding.Hosts = append(binding.Hosts, host)
			}
			bindings[secret.Name] = binding
		}
	}
	return bindings, nil
}

// reveal also tries a name in lower case, as E2B's API stores it.
func (s *Service) reveal(ctx context.Context, project, name string) (secrets.Secret, string, error) {
	secret, value, err := s.config.Vault.Reveal(ctx, project, name)
	if errdefs.Is(err, errdefs.NotFound) {
		return s.config.Vault.Reveal(ctx, project, strings.ToLower(name))
	}
	return secret, value, err
}

// checkBinding takes a host with its port.
func checkBinding(secret secrets.Secret, host string, h sandbox.Header) error {
	switch {
	case secret.Unbound && h.Sealed != nil: // The sandbox has had this header since before that was refused.
		return nil
	case secret.Unbound:
		return errdefs.New(errdefs.PermissionDenied, "the secret %s is bound to no host yet; use it first in an E2B rule with a key of the scope \"all\", or run `ramet secret set %s --host HOST`",
			secret.Name, secret.Name)
	case !slices.Contains(secret.Hosts, host) || !strings.EqualFold(secret.Header, h.Name):
		return errdefs.New(errdefs.PermissionDenied, "the secret %s may go only to %s, as %s; to change that, set it again with `ramet secret set %s --host HOST --header NAME`",
			secret.Name, strings.Join(secret.Hosts, ", "), secret.Header, secret.Name)
	}
	return nil
}

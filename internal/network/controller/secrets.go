package controller

import (
	"context"
	"slices"
	"strings"

	"ramet/internal/project/secrets"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// PutSecret stores a secret. Running sandboxes use it from their next request.
func (s *Service) PutSecret(ctx context.Context, secret secrets.Secret, value string) (secrets.Secret, error) {
	defer s.reconfigureUsersOf(secret.Project, secret.Name)
	return s.config.Vault.Put(ctx, secret, value)
}

// CreateSecret is PutSecret for a name that is free.
func (s *Service) CreateSecret(ctx context.Context, secret secrets.Secret, value string) (secrets.Secret, error) {
	defer s.reconfigureUsersOf(secret.Project, secret.Name)
	return s.config.Vault.Create(ctx, secret, value)
}

// UpdateSecret changes the value of a secret that exists, and its labels unless they are nil.
func (s *Service) UpdateSecret(ctx context.Context, project, name, value string, labels map[string]string) (secrets.Secret, error) {
	defer s.reconfigureUsersOf(project, name)
	return s.config.Vault.Update(ctx, project, name, value, labels)
}

// DeleteSecret removes a secret, from the running sandboxes too.
func (s *Service) DeleteSecret(ctx context.Context, project, name string) error {
	defer s.reconfigureUsersOf(project, name)
	return s.config.Vault.Delete(ctx, project, name)
}

// Secrets describes a project's secrets.
func (s *Service) Secrets(ctx context.Context, project string) ([]secrets.Secret, error) {
	return s.config.Vault.List(ctx, project)
}

// ReloadSecrets puts in force the secrets that other nodes have changed.
func (s *Service) ReloadSecrets(context.Context) error {
	s.reconfigure(func(r sandbox.Record) bool { return r.Network.HasSecrets() })
	return nil
}

// reconfigureUsersOf includes every sandbox that has headers, since their sealed values may name the secret.
func (s *Service) reconfigureUsersOf(project, name string) {
	s.reconfigure(func(r sandbox.Record) bool {
		return r.Project == project && (slices.Contains(r.Network.Secrets, name) || len(r.Network.Headers) > 0)
	})
}

// BindSecrets implements sandbox.Gateway. E2B's API has no other way to say where a secret goes.
func (s *Service) BindSecrets(ctx context.Context, project string, wanted sandbox.Network) error {
	if !wanted.BindsSecrets {
		return nil
	}
	pending, err := s.newBindings(ctx, project, wanted)
	if err != nil {
		return err
	}
	// Since Check, another request may have bound one of the secrets to other hosts. None of the rest is bound then.
	if err := s.checkNewHeaders(ctx, project, wanted.Headers, pending); err != nil {
		return err
	}
	if len(pending) == 0 {
		return nil
	}
	for name, binding := range pending {
		if err := s.config.Vault.Bind(ctx, project, name, binding); err != nil {
			return err
		}
		s.reconfigureUsersOf(project, name)
	}
	return s.checkNewHeaders(ctx, project, wanted.Headers, nil) // Bind yields to a request that has come first.
}

// bindings are by the secret's name.
type bindings map[string]secrets.Binding

// newBindings returns a binding for each unbound secret that a request would bind. It passes over malformed headers, which Check then refuses.
func (s *Service) newBindings(ctx context.Context, project string, wanted sandbox.Network) (bindings, error) {
	if !wanted.BindsSecrets {
		return nil, nil
	}
	pending := make(bindings)
	for _, h := range wanted.Headers {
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
			binding := pending[secret.Name]
			if binding.Header != "" && !strings.EqualFold(binding.Header, h.Name) {
				return nil, errdefs.Field("network.rules", "the secret %s is in both %s and %s, and a secret goes in one header only; make a second secret", secret.Name, binding.Header, h.Name)
			}
			binding.Header = h.Name
			if !slices.Contains(binding.Hosts, host) {
				binding.Hosts = append(binding.Hosts, host)
			}
			if len(binding.Hosts) > secrets.MaxHosts {
				return nil, errdefs.Field("network.rules", "send the secret %s to more than %d hosts", secret.Name, secrets.MaxHosts)
			}
			pending[secret.Name] = binding
		}
	}
	return pending, nil
}

// reveal also tries a name in lower case, as E2B's API stores it.
func (s *Service) reveal(ctx context.Context, project, name string) (secrets.Secret, string, error) {
	secret, value, err := s.config.Vault.Reveal(ctx, project, name)
	if errdefs.Is(err, errdefs.NotFound) {
		return s.config.Vault.Reveal(ctx, project, strings.ToLower(name))
	}
	return secret, value, err
}

// checkBinding refuses a header that would send a secret anywhere but to its own hosts and header. host has its port.
func checkBinding(secret secrets.Secret, host string, h sandbox.Header) error {
	switch {
	case secret.Unbound && h.Sealed != nil: // The sandbox has had this header since a release that allowed it.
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

package controller

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"ramet/internal/network/gateway/control"
	"ramet/internal/project/secrets"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// secretReference is how a header's value names a secret. The form is E2B's.
var secretReference = regexp.MustCompile(`\$\{e2b\.secrets\.([^}]*)\}`)

const (
	maxReferences = 8
	// maxHeaderBytes bounds a sandbox's values together, with their secrets, since the gateway holds them.
	maxHeaderBytes = 64 << 10
)

// sealContext ties a sealed value to its project and header, so that it cannot be moved to another.
func sealContext(project string, h sandbox.Header) []byte {
	encoded, _ := json.Marshal([]string{"header", project, h.Host, h.Name}) // Strings always encode.
	return encoded
}

// Seal implements sandbox.Gateway.
func (s *Service) Seal(project string, network sandbox.Network) sandbox.Network {
	network.BindsSecrets = false
	network.Headers = slices.Clone(network.Headers)
	for i, h := range network.Headers {
		if h.Sealed == nil {
			network.Headers[i] = sandbox.Header{Host: h.Host, Name: h.Name, Sealed: s.config.Vault.Seal([]byte(h.Value), sealContext(project, h))}
		}
	}
	return network
}

// headerValue returns a header's value as it was given, with the references to its secrets.
func (s *Service) headerValue(project string, h sandbox.Header) (string, error) {
	if h.Sealed == nil {
		return h.Value, nil
	}
	value, opened := s.config.Vault.Unseal(h.Sealed, sealContext(project, h))
	if !opened {
		return "", errdefs.New(errdefs.Conflict, "the header %s does not open with this server's key", h.Name)
	}
	return string(value), nil
}

// expandHeader puts the secrets into a header, and subtracts the value's size from room.
// It takes the secrets in pending as bound already.
func (s *Service) expandHeader(ctx context.Context, project string, h sandbox.Header, pending bindings, room *int) (control.Secret, error) {
	value, err := s.headerValue(project, h)
	if err != nil {
		return control.Secret{}, err
	}
	host, err := secrets.CheckHeader(h.Host, h.Name, value)
	if err != nil {
		return control.Secret{}, err
	}
	expanded := control.Secret{Hosts: []string{host}, Header: h.Name}
	literals := secretReference.Split(value, -1) // Each reference lies between two of these.
	for i, reference := range secretReference.FindAllStringSubmatch(value, -1) {
		if i == maxReferences {
			return control.Secret{}, errdefs.Field("header", "%s names more than %d secrets", h.Name, maxReferences)
		}
		secret, text, err := s.reveal(ctx, project, reference[1])
		if err != nil {
			return control.Secret{}, err
		}
		if binding, isPending := pending[secret.Name]; isPending && secret.Unbound {
			secret.Binding = binding
			secret.Unbound = false
		}
		if err := checkBinding(secret, host, h); err != nil {
			return control.Secret{}, err
		}
		expanded.Value += literals[i] + text
		expanded.Hidden = append(expanded.Hidden, text)
	}
	expanded.Value += literals[len(literals)-1]
	expanded.Hidden = append(expanded.Hidden, literalCredentials(h.Name, value)...)
	*room -= len(expanded.Value)
	if *room < 0 {
		return control.Secret{}, errdefs.Field("header", "the values take more than %d bytes together, with their secrets", maxHeaderBytes)
	}
	return expanded, nil
}

// headersOf returns a sandbox's headers with their secrets. It leaves out a header whose secret is gone, or has outgrown the limit.
func (s *Service) headersOf(a *attachment) []control.Secret {
	headers := a.record.Network.Headers
	room := maxHeaderBytes
	var all []control.Secret
	for _, h := range headers {
		expanded, err := s.expandHeader(context.Background(), a.record.Project, h, nil, &room)
		if err != nil {
			a.noteSecretFailure(err)
			s.config.Log.Warn("a sandbox goes without a header", "id", a.record.ID, "error", err)
			continue
		}
		expanded.Except = moreSpecificHosts(h.Host, headers)
		all = append(all, expanded)
	}
	return all
}

// moreSpecificHosts returns the hosts that take precedence over a wildcard, since only the headers of the best match apply.
func moreSpecificHosts(host string, headers []sandbox.Header) []string {
	if !isWildcard(host) {
		return nil
	}
	var hosts []string
	for _, other := range headers {
		if !isWildcard(other.Host) || len(other.Host) > len(host) {
			hosts = append(hosts, other.Host)
		}
	}
	return hosts
}

func isWildcard(host string) bool { return strings.HasPrefix(host, "*") }

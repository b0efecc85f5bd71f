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

func placeOf(project string, h sandbox.Header) []byte {
	encoded, _ := json.Marshal([]string{"header", project, h.Host, h.Name}) // Strings always encode.
	return encoded
}

// Seal implements sandbox.Gateway.
func (s *Service) Seal(project string, network sandbox.Network) sandbox.Network {
	network.Headers = slices.Clone(network.Headers)
	for i, h := range network.Headers {
		if h.Sealed == nil {
			network.Headers[i] = sandbox.Header{Host: h.Host, Name: h.Name, Sealed: s.config.Vault.Seal([]byte(h.Value), placeOf(project, h))}
		}
	}
	return network
}

// headerValue returns a header's as it was given, with the names of its secrets.
func (s *Service) headerValue(project string, h sandbox.Header) (string, error) {
	if h.Sealed == nil {
		return h.Value, nil
	} else if value, opened := s.config.Vault.Unseal(h.Sealed, placeOf(project, h)); opened {
		return string(value), nil
	}
	return "", errdefs.New(errdefs.Conflict, "the header %s does not open with this server's key", h.Name)
}

// fill puts the secrets into a header, and takes its size from room. A secret goes only to its own hosts and header.
func (s *Service) fill(ctx context.Context, project string, h sandbox.Header, room *int) (control.Secret, error) {
	value, err := s.headerValue(project, h)
	if err != nil {
		return control.Secret{}, err
	}
	host, err := secrets.CheckHeader(h.Host, h.Name, value)
	if err != nil {
		return control.Secret{}, err
	}
	filled := control.Secret{Hosts: []string{host}, Header: h.Name}
	filled.Value = secretReference.ReplaceAllStringFunc(value, func(reference string) string {
		if err != nil {
			return ""
		}
		name := secretReference.FindStringSubmatch(reference)[1]
		var secret secrets.Secret
		var text string
		secret, text, err = s.reveal(ctx, project, name)
		if err == nil {
			err = checkBinding(secret, host, h)
		}
		filled.Hidden = append(filled.Hidden, text)
		if len(filled.Hidden) > maxReferences {
			err = errdefs.Field("header", "%s names more than %d secrets", h.Name, maxReferences)
		}
		return text
	})
	filled.Hidden = append(filled.Hidden, literalCredentials(h.Name, value)...)
	if *room -= len(filled.Value); err == nil && *room < 0 {
		err = errdefs.Field("header", "the values take more than %d bytes together, with their secrets", maxHeaderBytes)
	}
	return filled, err
}

// headersOf leaves out those whose secret is gone, or has outgrown the limit.
func (s *Service) headersOf(p *plugged) (all []control.Secret) {
	record, room := p.record, maxHeaderBytes
	for _, h := range record.Network.Headers {
		filled, err := s.fill(context.Background(), record.Project, h, &room)
		if err != nil {
			p.lacking = p.lacking || isPassing(err)
			s.config.Log.Warn("a sandbox goes without a header", "id", record.ID, "error", err)
			continue
		}
		for _, other := range record.Network.Headers {
			if isWild := func(host string) bool { return strings.HasPrefix(host, "*") }; isWild(h.Host) && (!isWild(other.Host) || len(other.Host) > len(h.Host)) {
				filled.Except = append(filled.Except, other.Host)
			}
		}
		all = append(all, filled)
	}
	return all
}

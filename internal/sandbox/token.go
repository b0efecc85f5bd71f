package sandbox

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"strings"

	"ramet/internal/fault"
)

// A token is its sandbox's id, an underscore and a secret.
func newToken(id string) string { return id + "_" + strings.ToLower(rand.Text()) }

// IsToken tells a sandbox's token from a key, by its form.
func IsToken(secret string) bool {
	id, _, found := strings.Cut(secret, "_")
	return found && looksLikeID(id)
}

// Authenticate returns the sandbox that a token opens.
func (m *Manager) Authenticate(ctx context.Context, token string) (Record, error) {
	id, _, _ := strings.Cut(token, "_")
	record, err := m.config.Store.SandboxOfAnyProject(ctx, id)
	if err != nil && !fault.Is(err, fault.NotFound) {
		return Record{}, err
	}
	if err != nil || subtle.ConstantTimeCompare([]byte(token), []byte(record.Token)) != 1 {
		return Record{}, fault.New(fault.Unauthenticated, "the token is wrong, or its sandbox has ended")
	}
	return record, nil
}

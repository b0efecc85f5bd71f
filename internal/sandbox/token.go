package sandbox

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
)

// newToken returns the secret from which each key's tokens are derived.
// It has the form of one, since a node of the first release gives it out as it is.
func newToken(id string) string { return id + "_" + strings.ToLower(rand.Text()) }

// IsToken tells a sandbox's token from a key, by its form.
func IsToken(secret string) bool {
	id, _, found := strings.Cut(secret, "_")
	return found && looksLikeID(id)
}

// RunningElsewhere returns the sandboxes of all projects that a fleet's other nodes run.
func (m *Manager) RunningElsewhere(ctx context.Context) ([]Record, error) {
	if m.config.Fleet == nil {
		return nil, nil
	}
	all, err := m.config.Store.Sandboxes(ctx, Query{State: Running})
	return slices.DeleteFunc(all, func(r Record) bool { return r.Node == m.node() }), err
}

package sandbox

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"slices"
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
	record, err := m.Find(ctx, id)
	if err != nil && !fault.Is(err, fault.NotFound) {
		return Record{}, err
	}
	if err != nil || subtle.ConstantTimeCompare([]byte(token), []byte(record.Token)) != 1 {
		return Record{}, fault.New(fault.Unauthenticated, "the token is wrong, or its sandbox has ended")
	}
	return record, nil
}

// FindRunning returns a sandbox of any project that matches, and how many were tried.
func (m *Manager) FindRunning(ctx context.Context, matches func(Record) bool) (_ Record, tried int, found bool) {
	all := m.Running()
	if m.config.Fleet != nil && !slices.ContainsFunc(all, matches) {
		all, _ = m.config.Store.Sandboxes(ctx, Query{State: Running}) // Without them it is not found.
	}
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i], i + 1, true
	}
	return Record{}, len(all), false
}

// Sign returns a text that only the holder of the sandbox's token could have made for a purpose.
func (r *Record) Sign(purpose string) string {
	mac := hmac.New(sha256.New, []byte(r.Token))
	mac.Write([]byte(purpose))
	return hex.EncodeToString(mac.Sum(nil)[:20])
}

// PortToken opens the sandbox's port URLs, and nothing else.
func (r *Record) PortToken() string {
	if r.Token == "" {
		return ""
	}
	return r.Sign("ports")
}

// TrafficToken also lists, starts, restarts and deletes its interpreters, for which E2B's clients send no other. It runs no code.
func (r *Record) TrafficToken() string { return r.Sign("ports and contexts") }

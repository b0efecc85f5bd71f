// Package apikey owns the API keys. It says who a caller is, and tells those who have given a key some access when that key ends.
//
// A key belongs to one project, and only the hash of its secret is stored.
package apikey

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"time"
)

// DefaultProject is the project of the server's own key.
const DefaultProject = "default"

// Scope is what a key may do within its project.
type Scope string

// Each scope covers those before it.
const (
	// Read lists and describes, and sees nothing inside a sandbox.
	Read Scope = "read"
	// Sandboxes also makes and uses sandboxes, and leaves secrets and templates as they are.
	Sandboxes Scope = "sandboxes"
	All       Scope = "all"
)

// Covers reports whether a key with this scope may do what needs the other scope.
func (s Scope) Covers(needed Scope) bool {
	return s == needed || s == All || (s == Sandboxes && needed == Read)
}

// Key describes a key, without its secret.
type Key struct {
	ID      string
	Hash    string
	Project string
	Name    string
	// Admin lets the key manage keys. It still sees only its own project's sandboxes.
	Admin     bool
	Scope     Scope
	CreatedAt time.Time
	// ExpiresAt is zero for a key that never expires.
	ExpiresAt time.Time
	// MadeBy is the id of the key with which this one ends. It is empty if the server's own key has made this one.
	MadeBy string
}

func (k Key) hasExpired() bool { return !k.ExpiresAt.IsZero() && !time.Now().Before(k.ExpiresAt) }

// secretPrefix is one that E2B's clients insist on.
const secretPrefix = "e2b_"

// NewSecret returns a secret with 160 random bits.
func NewSecret() string { return secretPrefix + randomHex(20) }

func randomHex(bytes int) string {
	random := make([]byte, bytes)
	_, _ = rand.Read(random) // It never fails.
	return hex.EncodeToString(random)
}

// hash need not be slow, since a secret cannot be guessed. The time of a look-up by hash also tells nothing about any secret.
func hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Same compares two secrets in constant time.
func Same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

package sandbox

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"

	"ramet/internal/sys/region"
)

// IDLength is that of all ids.
const IDLength = region.IDLength

// An id begins with its kind.
const (
	sandboxPrefix   = "sb"
	snapshotPrefix  = "sn"
	stepPrefix      = "ss"
	forkPointPrefix = "sf"
	groupPrefix     = "sg"
)

// IDs makes the ids of one region.
type IDs struct {
	Region region.Name
}

// NewMachine returns an id for a machine, which a new sandbox takes as its own.
func (i IDs) NewMachine() string { return i.Region.NewID(sandboxPrefix) }

// NewSnapshot returns an id for a named snapshot, a pause or a background save.
func (i IDs) NewSnapshot() string { return i.Region.NewID(snapshotPrefix) }

// NewStep returns an id for a step's snapshot.
func (i IDs) NewStep() string { return i.Region.NewID(stepPrefix) }

// NewForkPoint returns an id for a fork point's snapshot.
func (i IDs) NewForkPoint() string { return i.Region.NewID(forkPointPrefix) }

// NewGroup returns an id for a group.
func (i IDs) NewGroup() string { return i.Region.NewID(groupPrefix) }

// LooksLikeID tells the id of a sandbox or a snapshot from a name.
func LooksLikeID(text string) bool {
	return len(text) == IDLength && (strings.HasPrefix(text, sandboxPrefix) || strings.HasPrefix(text, snapshotPrefix))
}

// IsLasting tells a named snapshot or a pause from a step or a fork point.
func IsLasting(snapshot string) bool {
	return len(snapshot) == IDLength && strings.HasPrefix(snapshot, snapshotPrefix)
}

// IsStep reports whether a snapshot is a step's.
func IsStep(snapshot string) bool { return strings.HasPrefix(snapshot, stepPrefix) }

// IsForkPoint reports whether a snapshot is a fork point's.
func IsForkPoint(snapshot string) bool { return strings.HasPrefix(snapshot, forkPointPrefix) }

// newToken returns the secret from which each key's tokens are derived.
// It has the form of a token, since a node of the first release gives it out as it is.
func newToken(id string) string {
	return id + "_" + strings.ToLower(rand.Text())
}

// IsToken tells a sandbox's token from a key, by its form.
func IsToken(secret string) bool {
	id, _, found := strings.Cut(secret, "_")
	return found && LooksLikeID(id)
}

// Fingerprint tells a repeated request from another with the same idempotency key.
// Fingerprints are stored, so a request's fields keep their names and their order, and a new field must be omitzero.
func Fingerprint(request any) string {
	encoded, _ := json.Marshal(request) // Requests are plain data, and maps come out sorted.
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

// NewProcessID returns a random id for a command, a cell or an interpreter in a guest.
func NewProcessID(prefix string) string {
	return prefix + strings.ToLower(rand.Text()[:19])
}

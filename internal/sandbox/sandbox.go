// Package sandbox is the domain: what a sandbox is, how one is admitted, handed
// out from a warm pool, held to its deadline and ended. It knows no HTTP, no SQL
// and no gVisor.
//
// A sandbox is running or paused, and then ended, with a reason. Its record says which,
// and is written before a caller is answered. A machine that no running record
// names is a pool entry or half-made, and the next start sweeps it.
//
// Lock order: a request's idempotency key, the door of its project's volumes, a sandbox's
// lock, and that instance's turn. Of two sandboxes the older comes first. Nothing waits
// for one of these while it holds a later one.
//
// Manager.mu, pool.mu and admission.mu are leaves. None is held
// while another is taken, or across a call to a store or a guest, or one to a back end that can wait.
package sandbox

import (
	"strings"
	"time"

	"ramet/internal/fleet/region"
	"ramet/internal/guest"
)

// State is where a sandbox is in its life.
type State string

// The states.
const (
	Running State = "running"
	Paused  State = "paused"
	Ended   State = "ended"
)

// Reason is why a sandbox ended, or changed its state in another way.
type Reason string

// The reasons.
const (
	Deleted Reason = "deleted"
	Expired Reason = "expired"
	// Promoted means that it goes on under an ancestor's id.
	Promoted Reason = "promoted"
	// OutOfMemory is the sandbox's doing: no kill inside it kept it within its limit.
	OutOfMemory Reason = "out_of_memory"
	// MemoryPressure is the host's: Ramet ended the sandbox to save the others.
	MemoryPressure Reason = "memory_pressure"
	DiskPressure   Reason = "disk_pressure"
	// GuestFailed means that the agent broke the protocol, or went silent.
	GuestFailed Reason = "guest_failed"
	// Lost means that the machine died, or was gone when the server started.
	Lost Reason = "lost"
)

// The reasons that end nothing.
const (
	Requested  Reason = "requested"
	Unused     Reason = "idle"
	Used       Reason = "used"
	Rewound    Reason = "rewound"
	RolledBack Reason = "rolled_back"
	// Restored means that it ran when its server was backed up.
	Restored Reason = "restored"
	// Moved means that it has gone, or is going, to another node.
	Moved Reason = "moved"
)

// Resources is what a template's snapshot freezes.
type Resources struct {
	Isolation    string
	CPUs         int
	MemoryMiB    int
	DiskMiB      int
	MaxProcesses int
	// GPUs is zero in a snapshot's.
	GPUs int `json:",omitempty"`
}

// MaxFiles is how many files the isolating kernel has room for in its memory.
// The disk holds more, unless its runtime is of format 1.
func (s Resources) MaxFiles() int { return s.MemoryMiB * 256 }

// Record is what is stored of a sandbox.
type Record struct {
	ID      string
	Project string
	// It was made from one of these two.
	Template, Image string
	Defaults        guest.Defaults
	Resources
	Env map[string]string
	// MachineID names the machine that runs it, or last did. Its first has its own id.
	MachineID string
	// Node is its owner in a fleet. A paused one may have none. A store sets it, and only a claim or a release changes it.
	Node string
	// NodePrice is that node's for an hour, when it took the sandbox.
	NodePrice float64
	// Token is the secret behind its tokens and links. Callers get only what package access derives from it.
	Token string
	// ParentID is the sandbox that this one was forked from.
	ParentID string
	// Lineage has the newest fork point first.
	Lineage []ForkPoint
	Group   string
	History Retention
	Network Network
	Mounts  []Mount
	// Name is unique among the project's sandboxes that have not ended.
	Name   string
	Labels map[string]string
	Idle   Idle
	// Persistent makes it pause where another would be closed, or expire.
	Persistent bool
	// WasPaused has the same effect. It is set for good by a pause that its users have asked for, at once or by a setting.
	WasPaused bool
	// TTL is the last that was set, and starts anew at each resume.
	TTL time.Duration
	// Snapshot names its last pause or background save, which is kept until the next. SavedAt is that one's moment.
	Snapshot string
	SavedAt  time.Time
	// LostAt is when it last fell back on that; see HasLostState. LossReported is set once an E2B client has been told.
	LostAt       time.Time
	LossReported bool
	// Notice says what Ramet has done to it unasked since it was last paused on request.
	Notice string
	// Cause is why it was last paused, resumed or given another state.
	Cause Reason
	// Archived is set while its pause is in the archive. A store only reports it.
	Archived bool

	State     State
	CreatedAt time.Time
	// Deadline is zero if there is none.
	Deadline time.Time
	// HoldUntil is how far use can move the deadline. It is zero if a caller has set that.
	HoldUntil time.Time
	PausedAt  time.Time
	// Once it has ended.
	EndedAt   time.Time
	EndReason Reason
	EndDetail string

	// IdempotencyKey came with the request that has this Fingerprint.
	IdempotencyKey string
	Fingerprint    string
	// Attempt is that request's, for as long as it may be withdrawn.
	Attempt string
}

// IsPersistent reports whether it is saved in the background, and pauses where another would end.
func (r *Record) IsPersistent() bool { return r.Persistent || r.WasPaused }

// IDLength is that of all ids.
const IDLength = region.IDLength

func looksLikeID(text string) bool {
	return len(text) == IDLength && (strings.HasPrefix(text, "sb") || strings.HasPrefix(text, "sn"))
}

func (ms *machines) newID() string { return ms.region.NewID("sb") }

func (m *Manager) newName(kind string) string { return m.config.Region.NewID(kind) }

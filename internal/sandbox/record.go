package sandbox

import (
	"time"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// Record is what is stored of a sandbox. Nodes send it to each other as JSON, so its fields keep their names.
type Record struct {
	ID      string
	Project string
	// The sandbox was made from one of these two.
	Template, Image string
	Defaults        guest.Defaults
	Resources
	Env map[string]string
	// MachineID names the machine that runs the sandbox, or last did. The first machine has the sandbox's own id.
	MachineID string
	// Node is the owner in a fleet. A paused sandbox may have none. A store sets it, and only a claim or a release changes it.
	Node string
	// NodePrice is what an hour of that node cost when it took the sandbox.
	NodePrice float64
	// Token is the secret behind the sandbox's tokens and links. Callers get only what package access derives from it.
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
	// Persistent makes the sandbox pause where another would be closed, or expire.
	Persistent bool
	// WasPaused has the same effect. It is set for good by a pause that the sandbox's users have asked for.
	WasPaused bool
	// TTL is the last time to live that was set. It starts anew at each resume.
	TTL time.Duration
	// Snapshot names the last pause or background save, which is kept until the next. SavedAt is the moment of that save.
	Snapshot string
	SavedAt  time.Time
	// LostAt is when the sandbox last fell back on its save. LossReported is set once an E2B client has been told.
	LostAt       time.Time
	LossReported bool
	// Notice says what Ramet has done to the sandbox unasked since it was last paused on request.
	Notice string
	// Cause is why the sandbox was last paused, resumed or given another state.
	Cause Reason
	// Archived is set while the pause is in the archive. A store only reports it.
	Archived bool

	// State changes only through Transition.
	State     State
	CreatedAt time.Time
	// Deadline is zero if there is none.
	Deadline time.Time
	// HoldUntil is how far use can move the deadline. It is zero if a caller has set the deadline.
	HoldUntil time.Time
	PausedAt  time.Time
	// These three are set once the sandbox has ended.
	EndedAt   time.Time
	EndReason Reason
	EndDetail string

	// IdempotencyKey came with the request that has this Fingerprint.
	IdempotencyKey string
	Fingerprint    string
	// Attempt is the id of that request's Attempt, for as long as that may be withdrawn.
	Attempt string
}

// KeepEnded is how long the record of an ended sandbox stays, and with it its idempotency key.
const KeepEnded = 24 * time.Hour

// BuildLabel stands for the template of a sandbox that runs a build's step. No such sandbox outlives its server.
const BuildLabel = "(build)"

// IsPersistent reports whether the sandbox is saved in the background, and pauses where another would end.
func (r *Record) IsPersistent() bool {
	return r.Persistent || r.WasPaused
}

// IsBuildStep reports whether the sandbox runs a step of a template's build.
func (r *Record) IsBuildStep() bool {
	return r.Template == BuildLabel
}

// RefuseBuildStep keeps callers out of a build's sandboxes. A key that may use sandboxes, but may not
// build, could otherwise read the build's secrets, or change a layer that later builds take from the cache.
func (r *Record) RefuseBuildStep() error {
	if !r.IsBuildStep() {
		return nil
	}
	return errdefs.New(errdefs.Conflict, "the sandbox runs a step of a build, so only that build can use or change it")
}

// HasHistory reports whether the sandbox records steps.
func (r *Record) HasHistory() bool {
	return r.History.Steps > 0
}

// IsOwnedByOtherThan reports whether the sandbox has an owner, which is not the given node.
func (r *Record) IsOwnedByOtherThan(node string) bool {
	return r.Node != "" && r.Node != node
}

// Now is only as precise as a store, so that a record reads back as it was written.
func Now() time.Time {
	return time.Now().UTC().Truncate(time.Microsecond)
}

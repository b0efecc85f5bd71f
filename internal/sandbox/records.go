package sandbox

import (
	"context"
	"time"
)

// Store keeps records. A write that has returned survives the server's death.
type Store interface {
	Records
	SnapshotRecords
	StepRecords
	GroupRecords
}

// Records are the records of sandboxes.
type Records interface {
	// InsertSandboxes writes all or none.
	InsertSandboxes(ctx context.Context, records ...Record) error
	UpdateSandbox(ctx context.Context, record *Record) error
	// CommitSandboxes updates all or none, and also survives a power cut.
	CommitSandboxes(ctx context.Context, records ...*Record) error
	// Sandbox also takes the name of one that has not ended. It and SandboxByKey return a errdefs.NotFound error if there is none.
	Sandbox(ctx context.Context, project, id string) (Record, error)
	SandboxByKey(ctx context.Context, project, idempotencyKey string) (Record, error)
	// These two end a record's attempt, and report whether the record still had it. A withdrawal also frees the idempotency key.
	ClaimAttempt(ctx context.Context, id, attempt string) (bool, error)
	WithdrawAttempt(ctx context.Context, id, attempt string) (bool, error)
	SandboxOfAnyProject(ctx context.Context, id string) (Record, error)
	Sandboxes(ctx context.Context, query Query) ([]Record, error)
	// SandboxesToPurge returns some of those whose PurgeAt has come.
	SandboxesToPurge(ctx context.Context, now time.Time) ([]Record, error)
}

// SnapshotRecords are the records of named snapshots.
type SnapshotRecords interface {
	// These two survive a power cut.
	InsertSnapshot(ctx context.Context, record SnapshotRecord) error
	DeleteSnapshot(ctx context.Context, id string) error
	// Snapshot takes an id or a name.
	Snapshot(ctx context.Context, project, id string) (SnapshotRecord, error)
	Snapshots(ctx context.Context, query Query) ([]SnapshotRecord, error)
	// SnapshotsInUse returns the named snapshots, pauses, steps and fork points of a project.
	// With none, it returns all that this host may have to keep.
	SnapshotsInUse(ctx context.Context, project string) ([]string, error)
}

// StepRecords are the sandboxes' histories.
type StepRecords interface {
	// AppendStep numbers a step, and drops all but the most recent. A sandbox's steps end with it.
	// It returns a errdefs.Conflict error if the step's process has left one already.
	AppendStep(ctx context.Context, step *Step, most int) error
	// SettleStep says how storing its snapshot has ended.
	SettleStep(ctx context.Context, step Step) error
	AbandonUnsettledSteps(ctx context.Context) error
	// DropSteps also records when that was, and by which limit.
	DropSteps(ctx context.Context, sandboxID string, upTo int, by HistoryLimit) error
	// Drops returns the most recent runs of dropped steps, oldest first.
	Drops(ctx context.Context, sandboxID string) ([]Drop, error)
	Steps(ctx context.Context, sandboxID string, from, limit int) ([]Step, error)
	// LastStep returns the zero step if there is none.
	LastStep(ctx context.Context, sandboxID string) (Step, error)
}

// GroupRecords are the records of groups.
type GroupRecords interface {
	// These two survive a power cut.
	PutGroup(ctx context.Context, group Group) error
	DeleteGroup(ctx context.Context, id string) error
	// Groups returns the one with an id, or with none all.
	Groups(ctx context.Context, id string) ([]Group, error)
}

// Query selects records, newest first. A zero field selects all.
type Query struct {
	Project  string
	State    State
	Group    string
	Node     string
	Template string
	// Labels must all match.
	Labels map[string]string
	// Live leaves out those that have ended, and Since those that were made before it.
	Live  bool
	Since time.Time
	// Source is the sandbox that snapshots were taken of.
	Source      string
	OldestFirst bool
	// After is the id of the last record of the page before, or a snapshot's Cursor.
	After string
	Limit int
}

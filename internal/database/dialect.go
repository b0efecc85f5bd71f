package database

import (
	"context"
	"database/sql"
)

// dialect is all that a store needs to know of its database. SQLite serves one server, and PostgreSQL the nodes of a fleet.
type dialect interface {
	// fragments returns the pieces of SQL that differ.
	fragments() *fragments
	// isDuplicate reports whether a unique index has refused a row.
	isDuplicate(err error) bool

	// nodeName is the owner of the records that this process writes. A single server's is empty.
	nodeName() string
	// isLeader reports whether this process looks after the records that no node owns.
	isLeader() bool
	// fence completes an UPDATE of one sandbox, so that the update fails if this process no longer owns the sandbox.
	fence(update string, record params) statement
	// lockSandbox returns the statements that make a transaction take turns with other writes to a sandbox.
	lockSandbox(id string) []statement
	// retryUntilKnown repeats a write for as long as it is unknown whether the write has happened.
	// The write must do no harm if it has happened already.
	retryUntilKnown(write func() error) error
	// cachedTableChanged is called after each write to a table that the nodes keep in memory.
	cachedTableChanged(ctx context.Context)
	// numberEvents makes the events that have been recorded visible to queries.
	numberEvents(ctx context.Context) error
}

// fragments are pieces of SQL. Those with a %s are formats.
type fragments struct {
	// sandboxIsArchived and snapshotIsArchived are true for a row whose files are not on this host.
	sandboxIsArchived, snapshotIsArchived string
	// templatesRevision counts the changes to templates. It stays zero where no other node could make one.
	templatesRevision string
	// onRepeatedInsert ends an INSERT of sandboxes that retryUntilKnown may repeat.
	onRepeatedInsert string
	// jsonElements takes a column that has a JSON list or is empty. It gives a table with the column value.
	jsonElements string
	// labelValue takes a parameter with a label's name. It gives that label's value in the column labels.
	labelValue string
	// withoutIndex goes before a column whose index the planner must not choose.
	withoutIndex string
	// volumeIsHere is true for the volumes that are on the host of @node.
	volumeIsHere string
	// usageMarkKey is the primary key of the table usage_marks.
	usageMarkKey string
	// encryptedTable is the table whose rows name the keys in archive_keys.
	encryptedTable string
	// archiveTotals and storedUsage are whole queries.
	archiveTotals, storedUsage string
}

// sqlDriver is all that a pool needs to know of its database.
type sqlDriver interface {
	// placeholder returns the SQL for a statement's parameter. The first position is 1.
	placeholder(position int) string
	// prepare readies a statement, so that exec needs no connection besides that of its transaction.
	prepare(ctx context.Context, text string) error
	// exec runs a statement in a transaction, or by itself if tx is nil.
	exec(ctx context.Context, tx *sql.Tx, s boundStatement) (sql.Result, error)
	query(ctx context.Context, s boundStatement) (*sql.Rows, error)
	// explain gives the driver's errors the classes that callers know.
	explain(err error) error
}

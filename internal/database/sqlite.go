package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"ramet/internal/sys/errdefs"
)

// Open opens or creates a single server's database, and brings its schema up to date.
func Open(ctx context.Context, file string) (*DB, error) {
	// The file is created here for the sake of its mode, which SQLite gives to its other files too.
	created, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	_ = created.Close()

	quick := openSQLite(file, "NORMAL", 1)
	durable := openSQLite(file, "FULL", 1)
	readers := openSQLite(file, "NORMAL", 4)
	db := newDB(&core{quick: quick, durable: durable, readers: readers, bulk: readers, dialect: sqliteDialect{}})
	db.ImageStore = &ImageStoreIndex{db.core, chunkKeys{db: db.core, table: "image_store_keys", encryptedTable: "image_store_manifests"}}
	db.pools = []*pool{readers, quick, durable}
	db.file = file
	if err := migrate(ctx, durable.db, goose.DialectSQLite3, "sqlite"); err != nil {
		err = fmt.Errorf("open %s: %w", file, durable.driver.explain(err))
		return nil, errors.Join(err, db.Close())
	}
	ctx, db.stop = context.WithCancel(context.WithoutCancel(ctx))
	db.background.Go(func() { checkpointLog(ctx, durable.db, quick.db) })
	return db, nil
}

func openSQLite(file, synchronous string, connections int) *pool {
	return connectSQLite(file, connections, "busy_timeout(10000)", "journal_mode(WAL)", "synchronous("+synchronous+")", "wal_autocheckpoint(0)")
}

func connectSQLite(file string, connections int, pragmas ...string) *pool {
	options := url.Values{"_pragma": pragmas}
	address := url.URL{Scheme: "file", Path: file, RawQuery: options.Encode()}
	db, _ := sql.Open("sqlite", address.String()) // It fails only for an unknown driver.
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &pool{db: db, driver: &sqliteDriver{db: db}}
}

// checkpointLog moves the write-ahead log into the database. SQLite would otherwise do that, with an fsync, in the middle of some caller's create.
func checkpointLog(ctx context.Context, durable, quick *sql.DB) {
	ticks := time.Tick(2 * time.Second)
	for {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		var busy, pages, done int
		err := durable.QueryRowContext(ctx, "PRAGMA wal_checkpoint(PASSIVE)").Scan(&busy, &pages, &done)
		// Under steady writing the log is never seen empty, and would grow without end.
		const longLog = 16 << 10
		if err == nil && pages > longLog {
			_, _ = quick.ExecContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)") // The next tick tries again.
		}
	}
}

// sqliteDialect is the dialect of a single server, which owns every record and learns the outcome of every write.
type sqliteDialect struct{}

func (sqliteDialect) fragments() *fragments { return &sqliteFragments }

func (sqliteDialect) isDuplicate(err error) bool {
	return sqliteCode(err) == sqlite3.SQLITE_CONSTRAINT_UNIQUE
}

func (sqliteDialect) nodeName() string { return "" }

func (sqliteDialect) isLeader() bool { return true }

func (sqliteDialect) fence(update string, record params) statement {
	return newStatement(update+` WHERE id = @id`, record)
}

// lockSandbox needs no statement, since all of SQLite's writes take turns.
func (sqliteDialect) lockSandbox(string) []statement { return nil }

func (sqliteDialect) retryUntilKnown(write func() error) error { return write() }

func (sqliteDialect) cachedTableChanged(context.Context) {}

// numberEvents has nothing to do, since an event gets its number when it is recorded.
func (sqliteDialect) numberEvents(context.Context) error { return nil }

var sqliteFragments = fragments{
	sandboxIsArchived:  `state = 'paused' AND EXISTS (SELECT 1 FROM archived WHERE archived.snapshot = sandboxes.snapshot)`,
	snapshotIsArchived: `EXISTS (SELECT 1 FROM archived WHERE snapshot = id)`,
	jsonElements:       `json_each(%s)`,
	labelValue:         `(SELECT value FROM json_each(coalesce(nullif(labels, ''), '{}')) WHERE key = %s)`,
	templatesRevision:  `0`,
	withoutIndex:       `+`,
	volumeIsHere:       `true`,
	usageMarkKey:       `machine_id`,
	encryptedTable:     `archived`,
	archiveTotals: `SELECT (SELECT count(*) FROM archived) AS snapshots,
			(SELECT count(*) FROM archived JOIN archive_keys ON id = key_id WHERE retired) AS under_old_keys,
			count(*) AS objects, coalesce(sum(bytes), 0) AS bytes
		FROM archive_objects`,
	storedUsage: `WITH held (project, id, name, since, snapshot) AS (
			SELECT project, id, name, created_at, id FROM snapshots
			UNION SELECT project, id, name, max(created_at, paused_at), snapshot FROM sandboxes WHERE snapshot != ''
			UNION SELECT project, id, name, max(sandboxes.created_at, paused_at), steps.snapshot
				FROM steps JOIN sandboxes ON id = sandbox_id WHERE steps.snapshot != '')
		SELECT held.project AS project, id, name, since, group_concat(snapshot, ' ') AS snapshots, 0 AS disk_bytes, coalesce(max(bytes), 0) AS archive_bytes
			FROM held LEFT JOIN archived USING (snapshot) GROUP BY id
		UNION ALL SELECT project, id, name, created_at, '', bytes, 0 FROM artifacts`,
}

// sqliteDriver keeps every statement prepared, since parsing one takes as long as running it.
type sqliteDriver struct {
	db *sql.DB
	// statements maps texts to their *sql.Stmt.
	statements sync.Map
}

func (*sqliteDriver) placeholder(int) string { return "?" }

func (d *sqliteDriver) prepared(ctx context.Context, text string) (*sql.Stmt, error) {
	if known, ok := d.statements.Load(text); ok {
		return known.(*sql.Stmt), nil
	}
	prepared, err := d.db.PrepareContext(ctx, text)
	if err != nil {
		return nil, err
	}
	d.statements.Store(text, prepared)
	return prepared, nil
}

func (d *sqliteDriver) prepare(ctx context.Context, text string) error {
	_, err := d.prepared(ctx, text)
	return err
}

func (d *sqliteDriver) exec(ctx context.Context, tx *sql.Tx, s boundStatement) (sql.Result, error) {
	prepared, err := d.prepared(ctx, s.text)
	if err != nil {
		return nil, err
	}
	if tx != nil {
		prepared = tx.StmtContext(ctx, prepared)
	}
	return prepared.ExecContext(ctx, s.values...)
}

func (d *sqliteDriver) query(ctx context.Context, s boundStatement) (*sql.Rows, error) {
	prepared, err := d.prepared(ctx, s.text)
	if err != nil {
		return nil, err
	}
	return prepared.QueryContext(ctx, s.values...)
}

// explain classifies the failures after which a write is sure not to have happened: there is no room for the log, or for the log's index.
func (*sqliteDriver) explain(err error) error {
	switch sqliteCode(err) {
	case sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE:
		return errdefs.New(errdefs.NoSpace, "the host's disk has no room for the record")
	}
	return err
}

// sqliteCode returns the extended result code of an error, or 0 if the error is not SQLite's.
func sqliteCode(err error) int {
	if refusal, ok := errors.AsType[*sqlite.Error](err); ok {
		return refusal.Code()
	}
	return 0
}

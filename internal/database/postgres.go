package database

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"ramet/internal/sys/errdefs"
)

const (
	statementTimeout = 5 * time.Second
	bulkTimeout      = 10 * time.Minute
	// maxConnections is for each node's ordinary work. A node also has one connection for its lease, and two for bulk work.
	maxConnections = 8
)

// PostgreSQL's error codes. The schema's own trigger raises codeOverQuota.
const (
	codeForeignKeyViolation = "23503"
	codeUniqueViolation     = "23505"
	codeOverQuota           = "RM429"
)

// OpenPostgres connects to a fleet's database, and brings its schema up to date.
// A write to a sandbox's record whose outcome is unknown is repeated until ctx ends.
func OpenPostgres(ctx context.Context, url string) (*DB, error) {
	config, err := parsePostgresURL(url)
	if err != nil {
		return nil, err
	}
	config.RuntimeParams["application_name"] = "ramet"
	// A node that is cut off must not keep the other nodes from its rows.
	config.RuntimeParams["idle_in_transaction_session_timeout"] = "5s"

	main := connectPostgres(config, maxConnections, statementTimeout)
	lease := connectPostgres(config, 1, statementTimeout)
	bulk := connectPostgres(config, 2, bulkTimeout)
	lifetime, stop := context.WithCancel(ctx)
	db := newFleetDB(lifetime, main, lease, bulk)
	db.pools = []*pool{main, lease, bulk}
	db.stop = stop
	if err := migratePostgres(ctx, bulk.db); err != nil {
		return nil, errors.Join(openError(err), db.Close())
	}
	db.background.Go(func() { db.Events.followOtherNodes(lifetime) })
	return db, nil
}

func newFleetDB(lifetime context.Context, main, lease, bulk *pool) *DB {
	node := &postgresDialect{main: main, lifetime: lifetime, onChange: func(context.Context) {}}
	c := &core{quick: main, durable: main, readers: main, bulk: bulk, dialect: node}
	db := newDB(c)
	db.Fleet = &FleetStore{core: c, self: node, lease: lease, sandboxes: db.Sandboxes}
	db.Shared = &SharedStore{core: c, chunkKeys: archiveKeys(c), snapshots: db.Sandboxes.SnapshotRecords}
	return db
}

func parsePostgresURL(url string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		// The driver's own error could hold the password.
		return nil, errors.New("the database's URL is not of the form postgres://USER:PASSWORD@HOST/NAME")
	}
	if !namesSSLMode(url) {
		verifyRemoteHosts(&config.Config)
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 2 * time.Second
	}
	return config, nil
}

func connectPostgres(config *pgx.ConnConfig, connections int, timeout time.Duration) *pool {
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(requireSynchronousCommit))
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	db.SetConnMaxIdleTime(time.Minute)
	return &pool{db: db, driver: postgresDriver{db}, timeout: timeout}
}

// requireSynchronousCommit overrides a default with which the database would acknowledge writes that a crash loses.
func requireSynchronousCommit(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, `SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`)
	return err
}

// migratePostgres tries again after a refusal, since nodes that start together race to make the table of versions.
func migratePostgres(ctx context.Context, db *sql.DB) error {
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 600))
	if err != nil {
		return err
	}
	for range 3 {
		err = migrate(ctx, db, goose.DialectPostgres, "postgres", goose.WithSessionLocker(locker))
		if postgresCode(err) == "" {
			break
		}
	}
	return err
}

// postgresDialect is the dialect of one node of a fleet. It knows which node that is, since a node may change only its own records.
type postgresDialect struct {
	main *pool
	// lifetime ends the writes that retryUntilKnown repeats.
	lifetime context.Context

	// These three are set when the node first joins the fleet.
	name     string
	price    float64
	onChange func(context.Context)

	// fencingToken orders this node's writes to a record, so that a write which arrives late changes nothing. Its column is stamp.
	// Its high bits are the node's incarnation, which grows each time that the node joins.
	fencingToken atomic.Int64
	leading      atomic.Bool
}

// incarnationShift is the number of low bits in a fencing token that count the writes of one incarnation.
const incarnationShift = 36

func (d *postgresDialect) beginIncarnation(incarnation int64) {
	d.fencingToken.Store(incarnation << incarnationShift)
}

func (d *postgresDialect) incarnation() int64 { return d.fencingToken.Load() >> incarnationShift }

func (d *postgresDialect) nextFencingToken() int64 { return d.fencingToken.Add(1) }

func (*postgresDialect) fragments() *fragments { return &postgresFragments }

func (*postgresDialect) isDuplicate(err error) bool { return postgresCode(err) == codeUniqueViolation }

func (d *postgresDialect) nodeName() string { return d.name }

func (d *postgresDialect) isLeader() bool { return d.leading.Load() }

var errFenced = errdefs.New(errdefs.Conflict, "the sandbox is no longer this node's")

// fence lets any node write to a sandbox that has ended, since that has no owner. Such a sandbox stays ended.
func (d *postgresDialect) fence(update string, record params) statement {
	const condition = `id = @id AND CASE WHEN state = 'ended' THEN @state = 'ended' ELSE node = @node AND stamp <= @fencing_token END`
	return statement{
		query:       update + `, stamp = @fencing_token WHERE ` + condition,
		params:      record.with(params{"node": d.name, "fencing_token": d.nextFencingToken()}),
		ifUnchanged: errFenced,
	}
}

func (*postgresDialect) lockSandbox(id string) []statement {
	return []statement{newStatement(`SELECT FROM sandboxes WHERE id = @id FOR NO KEY UPDATE`, params{"id": id})}
}

func (d *postgresDialect) retryUntilKnown(write func() error) error {
	err := write()
	failure, isOutage := errors.AsType[outage](err)
	if !isOutage || failure.hadNoEffect {
		return err
	}
	for errdefs.Is(err, errdefs.Unavailable) {
		select {
		case <-time.After(100 * time.Millisecond):
			err = write()
		case <-d.lifetime.Done():
			return err
		}
	}
	return err
}

func (d *postgresDialect) cachedTableChanged(ctx context.Context) { d.onChange(ctx) }

// numberEvents numbers the events after their commit. Transactions commit in any order,
// so a number drawn inside one could appear after a reader has already passed it.
func (d *postgresDialect) numberEvents(ctx context.Context) error {
	for {
		more, err := selectValue[bool](ctx, d.main, `SELECT number_events()`, nil)
		if err != nil || !more {
			return err
		}
	}
}

var postgresFragments = fragments{
	sandboxIsArchived:  `state = 'paused' AND node = ''`,
	snapshotIsArchived: `true`,
	onRepeatedInsert:   ` ON CONFLICT (id) DO NOTHING`,
	templatesRevision:  `coalesce((SELECT revision FROM revisions WHERE topic = 'templates'), 0)`,
	jsonElements:       `json_array_elements(nullif(%s, '')::json)`,
	labelValue:         `(nullif(labels, '')::json ->> %s::text) COLLATE "C"`,
	volumeIsHere:       `project IN (SELECT project FROM anchors WHERE name = 'volumes' AND node = @node)`,
	usageMarkKey:       `node, machine_id`,
	encryptedTable:     `bundles`,
	archiveTotals: `SELECT (SELECT count(*) FROM bundles WHERE name LIKE 'snapshots/%') AS snapshots, 0 AS under_old_keys,
			count(*) AS objects, coalesce(sum(bytes), 0) AS bytes
		FROM objects`,
	// Each node counts its own sandboxes, and the leader counts all else. What is in the bucket counts as archived.
	storedUsage: `WITH mine AS (SELECT * FROM sandboxes WHERE state != 'ended' AND (node = @node OR (node = '' AND @is_leader))),
		held (project, id, name, since, snapshot) AS (
			SELECT project, id, name, created_at, id FROM snapshots WHERE @is_leader
			UNION SELECT project, id, name, greatest(created_at, paused_at), snapshot FROM mine WHERE snapshot != ''
			UNION SELECT project, id, name, greatest(mine.created_at, paused_at), steps.snapshot
				FROM steps JOIN mine ON id = sandbox_id WHERE steps.snapshot != '')
		SELECT held.project, id, held.name, since, string_agg(snapshot, ' ') AS snapshots, 0 AS disk_bytes, coalesce(max(bytes), 0) AS archive_bytes
			FROM held LEFT JOIN bundles ON bundles.name = 'snapshots/' || snapshot GROUP BY 1, 2, 3, 4
		UNION ALL SELECT project, id, name, created_at, '', 0, bytes FROM artifacts WHERE @is_leader`,
}

// postgresDriver leaves it to pgx to keep statements prepared, which that does on each connection.
type postgresDriver struct{ db *sql.DB }

func (postgresDriver) placeholder(position int) string { return "$" + strconv.Itoa(position) }

func (postgresDriver) prepare(context.Context, string) error { return nil }

func (d postgresDriver) exec(ctx context.Context, tx *sql.Tx, s boundStatement) (sql.Result, error) {
	cleanText(s.values)
	if tx != nil {
		return tx.ExecContext(ctx, s.text, s.values...)
	}
	return d.db.ExecContext(ctx, s.text, s.values...)
}

func (d postgresDriver) query(ctx context.Context, s boundStatement) (*sql.Rows, error) {
	cleanText(s.values)
	return d.db.QueryContext(ctx, s.text, s.values...)
}

// cleanText replaces, in the strings among some values, the bytes that PostgreSQL's text cannot hold.
func cleanText(values []any) {
	for i, value := range values {
		if text, ok := value.(string); ok {
			values[i] = strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
		}
	}
}

func (postgresDriver) explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return outage{cause: err, hadNoEffect: true}
	}
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return outage{cause: err}
	}
	if refusal.Code == codeOverQuota {
		return errdefs.New(errdefs.LimitReached, "%s", refusal.Message)
	}
	switch class := refusal.Code[:2]; class {
	case "25", "40", "53": // The database is read-only, has found a deadlock, or is short of some resource.
		return outage{cause: err, hadNoEffect: refusal.Severity == "ERROR"}
	case "08", "57", "58": // The connection has failed, the database is shutting down, or its system has failed.
		return outage{cause: err}
	}
	return err
}

// postgresCode returns the code with which PostgreSQL has refused a statement, or nothing for any other error.
func postgresCode(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// Package store keeps a server's records in SQLite.
//
// The schema's version is the number of the last file in migrations/. A
// migration that has been released is never edited; add another.
package store

import (
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/fault"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store implements the Store of each package that has one.
type Store struct {
	// A write to quick survives the server's death. One to durable also survives
	// the host's, which running sandboxes do not, and costs an fsync.
	quick, durable, readers *database

	stop          context.CancelFunc
	checkpointing sync.WaitGroup
	// news is closed, and taken away, by a write that may have made an event.
	news atomic.Pointer[chan struct{}]
}

// Open opens or creates the database, and brings its schema up to date.
func Open(ctx context.Context, file string) (_ *Store, err error) {
	// Created here for its mode, which SQLite gives its other files too.
	created, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	_ = created.Close()
	s := &Store{quick: open(file, "NORMAL", 1), durable: open(file, "FULL", 1), readers: open(file, "NORMAL", 4), stop: func() {}}
	if err := migrate(ctx, s.durable.DB); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", file, err), s.Close())
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.checkpointing.Go(func() { s.checkpoint(ctx) })
	return s, nil
}

func migrate(ctx context.Context, db *sql.DB) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files)
	if err != nil {
		return err
	}
	have, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if have > known {
		return fmt.Errorf("its schema has version %d, and this build knows only up to %d; run a newer Ramet", have, known)
	}
	_, err = provider.Up(ctx)
	return err
}

// checkpoint does in the background what SQLite would do, with an fsync, in the
// middle of some caller's create.
func (s *Store) checkpoint(ctx context.Context) {
	for ticks := time.Tick(2 * time.Second); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		var busy, pages, done int
		err := s.durable.QueryRowContext(ctx, "PRAGMA wal_checkpoint(PASSIVE)").Scan(&busy, &pages, &done)
		// Under steady writing the log is never seen empty, and would grow without end.
		const longLog = 16 << 10
		if err == nil && pages > longLog {
			_, _ = s.quick.ExecContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)") // The next tick tries again.
		}
	}
}

// Close writes everything out.
func (s *Store) Close() error {
	s.stop()
	s.checkpointing.Wait()
	return errors.Join(s.readers.Close(), s.quick.Close(), s.durable.Close())
}

// database keeps its statements prepared, since parsing one takes as long as running it.
type database struct {
	*sql.DB
	statements sync.Map
}

func open(file, synchronous string, connections int) *database {
	options := url.Values{"_pragma": {"busy_timeout(10000)", "journal_mode(WAL)", "synchronous(" + synchronous + ")", "wal_autocheckpoint(0)"}}
	db, _ := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: file, RawQuery: options.Encode()}).String()) // It fails only for an unknown driver.
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &database{DB: db}
}

func (d *database) prepared(ctx context.Context, query string) (*sql.Stmt, error) {
	if statement, ok := d.statements.Load(query); ok {
		return statement.(*sql.Stmt), nil
	}
	statement, err := d.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	d.statements.Store(query, statement)
	return statement, nil
}

// exec returns how many rows were changed.
func (d *database) exec(ctx context.Context, query string, args ...any) (int64, error) {
	statement, err := d.prepared(ctx, query)
	if err != nil {
		return 0, err
	}
	result, err := statement.ExecContext(ctx, args...)
	if err != nil {
		return 0, explain(err)
	}
	return result.RowsAffected()
}

type statement struct {
	query string
	args  []any
}

// transact runs all or none.
func (d *database) transact(ctx context.Context, all ...statement) error {
	prepared := make([]*sql.Stmt, len(all))
	for i, each := range all {
		var err error
		if prepared[i], err = d.prepared(ctx, each.query); err != nil {
			return err
		}
	}
	transaction, err := d.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer transaction.Rollback() //nolint:errcheck // It fails after a commit.
	for i, each := range all {
		if _, err := transaction.StmtContext(ctx, prepared[i]).ExecContext(ctx, each.args...); err != nil {
			return explain(err)
		}
	}
	return explain(transaction.Commit())
}

// drain repeats a delete of a few rows until it finds none, so that a create never waits long for its own write.
func (d *database) drain(ctx context.Context, query string, args ...any) error {
	for {
		if deleted, err := d.exec(ctx, query, args...); err != nil || deleted == 0 {
			return err
		}
	}
}

// explain classifies the one failure after which a write is sure not to have happened.
func explain(err error) error {
	if refusal, ok := errors.AsType[*sqlite.Error](err); ok && refusal.Code() == sqlite3.SQLITE_FULL {
		return fault.New(fault.NoSpace, "the host's disk has no room for the record")
	}
	return err
}

func selectAll[Row any](ctx context.Context, d *database, scan func(*sql.Rows) (Row, error), query string, args ...any) ([]Row, error) {
	statement, err := d.prepared(ctx, query)
	if err != nil {
		return nil, err
	}
	rows, err := statement.QueryContext(ctx, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []Row
	for rows.Next() {
		row, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

func toMicros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

func fromMicros(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros).UTC()
}

// micros scans a time.
type micros struct{ to *time.Time }

func (m micros) Scan(column any) error {
	number, _ := column.(int64) // The tables are strict.
	*m.to = fromMicros(number)
	return nil
}

func scanOne[Value any](rows *sql.Rows) (value Value, err error) {
	err = rows.Scan(&value)
	return value, err
}

// valuesOf returns what follows VALUES, and its arguments.
func valuesOf(rows [][]any) (slots string, values []any) {
	row := ", (?" + strings.Repeat(", ?", len(rows[0])-1) + ")"
	return strings.Repeat(row, len(rows))[2:], slices.Concat(rows...)
}

func encode(value any) string {
	encoded, _ := json.Marshal(value) // Plain data always encodes.
	return string(encoded)
}

// decode leaves a value as it is for an empty column.
func decode(column []byte, value any) error {
	if len(column) == 0 {
		return nil
	}
	return json.Unmarshal(column, value)
}

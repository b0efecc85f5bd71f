package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"ramet/internal/sys/errdefs"
)

// Open opens or creates the database, and brings its schema up to date.
func Open(ctx context.Context, file string) (_ *DB, err error) {
	// Created here for its mode, which SQLite gives its other files too.
	created, err := os.OpenFile(file, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	_ = created.Close()
	s := newDB(&core{quick: openSQLite(file, "NORMAL", 1), durable: openSQLite(file, "FULL", 1), readers: openSQLite(file, "NORMAL", 4), stop: func() {}})
	if err := migrate(ctx, s.durable.DB, goose.DialectSQLite3, "sqlite"); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", file, explainSQLite(err)), s.Close())
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.background.Go(func() { s.checkpoint(ctx) })
	return s, nil
}

// checkpoint does in the background what SQLite would do, with an fsync, in the
// middle of some caller's create.
func (s *core) checkpoint(ctx context.Context) {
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

func openSQLite(file, synchronous string, connections int) *database {
	return connectSQLite(file, connections, "busy_timeout(10000)", "journal_mode(WAL)", "synchronous("+synchronous+")", "wal_autocheckpoint(0)")
}

func connectSQLite(file string, connections int, pragmas ...string) *database {
	options := url.Values{"_pragma": pragmas}
	db, _ := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: file, RawQuery: options.Encode()}).String()) // It fails only for an unknown driver.
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &database{DB: db}
}

// OnFullDisk has a write that found the disk full repeated, each time that makeRoom reports that it has made some. It must come before any write.
func (s *DB) OnFullDisk(makeRoom func() bool) {
	s.quick.makeRoom = makeRoom
	s.durable.makeRoom = makeRoom
}

// explainSQLite classifies the failures after which a write is sure not to have happened: no room for the log, or for its index.
func explainSQLite(err error) error {
	if refusal, ok := errors.AsType[*sqlite.Error](err); ok && (refusal.Code() == sqlite3.SQLITE_FULL || refusal.Code() == sqlite3.SQLITE_IOERR_SHMSIZE) {
		return errdefs.New(errdefs.NoSpace, "the host's disk has no room for the record")
	}
	return err
}

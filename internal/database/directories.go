package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/jackc/pgx/v5/stdlib"

	"ramet/internal/storage/datadir"
)

// OwnerOf returns the data directory that an SQLite file belongs to, or nothing if it does not say. It changes nothing.
func OwnerOf(ctx context.Context, file string) (string, error) {
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	db := connectSQLite(file, 1, "busy_timeout(10000)")
	defer db.Close()
	tables, err := selectAll(ctx, db, scanOne[string], `SELECT name FROM sqlite_schema WHERE type = 'table'`)
	if err != nil {
		return "", fmt.Errorf("open %s: %w", file, db.explain(err))
	}
	if len(tables) > 0 && !slices.Contains(tables, "goose_db_version") {
		return "", fmt.Errorf("%s is not a database of Ramet's, and nothing was changed; put the right one back, or use another --data", file)
	}
	if !slices.Contains(tables, "data_directories") {
		return "", nil
	}
	return selectOne[string](ctx, db, `SELECT id FROM data_directories`)
}

// FleetAt returns the id of the fleet that a PostgreSQL database has, or nothing. It changes nothing.
func FleetAt(ctx context.Context, url string) (string, error) {
	config, err := parsePostgresURL(url)
	if err != nil {
		return "", err
	}
	db := stdlib.OpenDB(*config)
	defer db.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*statementTimeout)
	defer cancel()
	var hasTable bool
	if err := db.QueryRowContext(ctx, `SELECT to_regclass('fleet') IS NOT NULL`).Scan(&hasTable); err != nil {
		return "", fmt.Errorf("open the database: %w", err)
	}
	if !hasTable {
		return "", nil
	}
	var id string
	if err := db.QueryRowContext(ctx, `SELECT coalesce(max(id), '') FROM fleet`).Scan(&id); err != nil {
		return "", fmt.Errorf("open the database: %w", err)
	}
	return id, nil
}

// Position implements datadir.Store.
func (s *DirectoryStore) Position(ctx context.Context, directory string) (datadir.Position, error) {
	found, err := selectAll(ctx, s.readers, func(rows *sql.Rows) (p datadir.Position, err error) {
		err = rows.Scan(&p.Run, &p.Serial)
		return p, err
	}, `SELECT run, serial FROM data_directories WHERE id = ?`, directory)
	return append(found, datadir.Position{})[0], err
}

// BeginRun implements datadir.Store.
func (s *DirectoryStore) BeginRun(ctx context.Context, directory, run string) error {
	_, err := s.durable.exec(ctx, `INSERT INTO data_directories (id, run, serial) VALUES (?, ?, 0)
		ON CONFLICT (id) DO UPDATE SET run = excluded.run, serial = 0`, directory, run)
	return err
}

// Advance implements datadir.Store.
func (s *DirectoryStore) Advance(ctx context.Context, directory, run string, how datadir.Durability) (int64, error) {
	in := s.quick
	if how == datadir.Synced {
		in = s.durable
	}
	changed, err := in.exec(ctx, `UPDATE data_directories SET serial = serial + 1 WHERE id = ? AND run = ?`, directory, run)
	if err != nil || changed == 0 {
		return 0, err
	}
	position, err := s.Position(ctx, directory) // Only this caller raises it.
	return position.Serial, err
}

// RestartGrace has the fleet's collector wait anew for all that is in the bucket. A newer database may need what this one takes for unused.
func (s *SharedStore) RestartGrace(ctx context.Context) error {
	return s.shared.slow.transact(ctx,
		statement{`UPDATE bundles SET unused_since = 0 WHERE unused_since != 0`, nil},
		statement{`UPDATE objects SET used_at = now_us() WHERE NOT EXISTS (SELECT FROM bundle_objects WHERE object = name)`, nil},
	)
}

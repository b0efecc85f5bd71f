package database

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/jackc/pgx/v5/stdlib"
)

// OwnerOf returns the id of the data directory that an SQLite file belongs to, or nothing if the file does not say. It changes nothing.
func OwnerOf(ctx context.Context, file string) (string, error) {
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	pool := connectSQLite(file, 1, "busy_timeout(10000)")
	defer pool.close() //nolint:errcheck // Nothing was written.
	tables, err := selectValues[string](ctx, pool, `SELECT name FROM sqlite_schema WHERE type = 'table'`, nil)
	if err != nil {
		return "", fmt.Errorf("open %s: %w", file, err)
	}
	if len(tables) > 0 && !slices.Contains(tables, "goose_db_version") {
		return "", fmt.Errorf("%s is not a database of Ramet's, and nothing was changed; put the right one back, or use another --data", file)
	}
	if !slices.Contains(tables, "data_directories") {
		return "", nil
	}
	return selectValue[string](ctx, pool, `SELECT id FROM data_directories`, nil)
}

// FleetAt returns the id of the fleet in a PostgreSQL database, or nothing if there is none. It changes nothing.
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
		return "", openError(err)
	}
	if !hasTable {
		return "", nil
	}
	var id string
	if err := db.QueryRowContext(ctx, `SELECT coalesce(max(id), '') FROM fleet`).Scan(&id); err != nil {
		return "", openError(err)
	}
	return id, nil
}

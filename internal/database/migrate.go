package database

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
)

//go:embed migrations
var migrations embed.FS

// migrate brings a schema up to date. It refuses a newer schema that this build cannot work with.
func migrate(ctx context.Context, db *sql.DB, dialect goose.Dialect, folder string, options ...goose.ProviderOption) error {
	files, err := fs.Sub(migrations, "migrations/"+folder)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, files, options...)
	if err != nil {
		return err
	}
	current, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current <= known {
		_, err = provider.Up(ctx)
		return err
	}
	if isCompatible(ctx, db, known) {
		return nil
	}
	return fmt.Errorf("its schema has version %d, and this build knows only up to %d; run a newer Ramet", current, known)
}

// isCompatible reports whether a newer schema says that it has only added to the known one.
// That lets the old nodes of a fleet restart during an upgrade.
func isCompatible(ctx context.Context, db *sql.DB, known int64) bool {
	var oldest int64
	err := db.QueryRowContext(ctx, `SELECT version FROM oldest_compatible_schema`).Scan(&oldest)
	return err == nil && oldest <= known
}

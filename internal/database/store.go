// Package database keeps a server's records in SQLite, or a fleet's in PostgreSQL.
//
// Queries are in the SQL that both take, with SQLite's placeholders; pick chooses where they differ.
// Each schema's version is the number of the last file in its folder of migrations/. A
// migration that has been released is never edited; add another.
package database

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pressly/goose/v3"
)

//go:embed migrations
var migrations embed.FS

// core is what all the stores share.
type core struct {
	// A write to quick survives the server's death. One to durable also survives
	// the host's, which running sandboxes do not, and costs an fsync.
	// In PostgreSQL all three are one, and every write is durable.
	quick, durable, readers *database

	stop       context.CancelFunc
	background sync.WaitGroup
	// news is closed, and taken away, by a write that may have made an event.
	news atomic.Pointer[chan struct{}]
	// shared is nil in SQLite.
	shared *shared
}

func migrate(ctx context.Context, db *sql.DB, dialect goose.Dialect, folder string, options ...goose.ProviderOption) error {
	files, err := fs.Sub(migrations, "migrations/"+folder)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, files, options...)
	if err != nil {
		return err
	}
	have, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if have > known {
		// A migration that only adds says so in this table, and so lets the old nodes of a fleet restart during an upgrade.
		if oldest := int64(0); db.QueryRowContext(ctx, `SELECT version FROM oldest_compatible_schema`).Scan(&oldest) == nil && oldest <= known {
			return nil
		}
		return fmt.Errorf("its schema has version %d, and this build knows only up to %d; run a newer Ramet", have, known)
	}
	_, err = provider.Up(ctx)
	return err
}

// Close writes everything out.
func (s *DB) Close() error {
	s.stop()
	s.background.Wait()
	if s.shared != nil {
		return errors.Join(s.durable.Close(), s.shared.lease.Close(), s.shared.slow.Close())
	}
	return errors.Join(s.readers.Close(), s.quick.Close(), s.durable.Close())
}

// pick returns the one for this store's database.
func (s *core) pick(sqlite, postgres string) string {
	if s.shared != nil {
		return postgres
	}
	return sqlite
}

// isDuplicate reports whether a unique column has refused a row. In PostgreSQL its index has that name.
func isDuplicate(err error, column string) bool {
	return err != nil && strings.Contains(err.Error(), column)
}

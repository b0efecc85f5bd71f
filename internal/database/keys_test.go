package database

import (
	"database/sql"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/pressly/goose/v3"

	"ramet/internal/project/apikey"
)

func TestRevocationsBeforeTheUpgradeAreTakenFromTheAuditLog(t *testing.T) {
	const firstRelease = 19
	ctx, file := t.Context(), t.TempDir()+"/db"
	old, err := sql.Open("sqlite", file)
	check(t, err)
	files, err := fs.Sub(migrations, "migrations/sqlite")
	check(t, err)
	provider, err := goose.NewProvider(goose.DialectSQLite3, old, files)
	check(t, err)
	_, err = provider.UpTo(ctx, firstRelease)
	check(t, err)
	_, err = old.ExecContext(ctx, `INSERT INTO audit (at, project, actor, address, operation, target, made, outcome) VALUES
		(1, 'p', '', '', 'revokeKey', '', '', 'ok'), (2, 'p', '', '', 'revokeKey', '', '', 'ok'),
		(3, 'p', '', '', 'revokeKey', '', '', 'not_found'), (4, 'p', '', '', 'createKey', '', '', 'ok')`)
	check(t, errors.Join(err, old.Close()))

	s, err := Open(ctx, file)
	check(t, err)
	defer func() { check(t, s.Close()) }()
	revoked, err := s.Keys.Revocations(ctx)
	same(t, revoked, err, map[string]time.Time{apikey.AnyProject: time.UnixMicro(2).UTC()})
}

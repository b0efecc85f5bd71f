package database

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"

	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
)

// Detached is what a copy of the database names besides snapshots and volumes.
type Detached struct {
	Archived  []archive.Entry
	Artifacts []artifact.Record
}

// Detach makes a copy independent of its server. It then knows nothing of that one's archive,
// whose snapshots the caller must put beside it, and without withTokens nothing that opens its sandboxes.
func Detach(ctx context.Context, file string, withTokens bool) (Detached, error) {
	copied, err := Open(ctx, file)
	if err != nil {
		return Detached{}, err
	}
	rewritten := file + ".new"
	named, err := copied.detachInto(ctx, rewritten, withTokens)
	if err := errors.Join(err, copied.Close()); err != nil {
		return Detached{}, err
	}
	if err := os.Chmod(rewritten, 0o600); err != nil {
		return Detached{}, err
	}
	return named, os.Rename(rewritten, file)
}

func (s *DB) detachInto(ctx context.Context, file string, withTokens bool) (named Detached, err error) {
	if named.Archived, err = s.selectArchived(ctx, `contents FROM archived`); err != nil {
		return named, err
	}
	if named.Artifacts, err = s.Artifacts.Artifacts(ctx, artifact.Query{}); err != nil {
		return named, err
	}
	changes := []statement{{query: `DELETE FROM archived`}, {query: `DELETE FROM archive_objects`}, {query: `DELETE FROM archive_keys`}}
	if !withTokens {
		changes = append(changes, statement{query: `UPDATE sandboxes SET token = '' WHERE token != ''`})
	}
	if err := s.quick.transact(ctx, changes...); err != nil {
		return named, err
	}
	_, err = s.readers.exec(ctx, `VACUUM INTO ?`, file) // The old file's free space still has what was removed.
	return named, err
}

// ReissueTokens gives new ones to the sandboxes that Detach has left without.
func (s *DB) ReissueTokens(ctx context.Context) error {
	ids, err := selectAll(ctx, s.readers, scanOne[string], `SELECT id FROM sandboxes WHERE token = '' AND state != 'ended'`)
	if err != nil || len(ids) == 0 {
		return err
	}
	var changes []statement
	for _, id := range ids {
		changes = append(changes, statement{`UPDATE sandboxes SET token = ? WHERE id = ?`, []any{id + "_" + strings.ToLower(rand.Text()), id}})
	}
	return s.durable.transact(ctx, changes...)
}

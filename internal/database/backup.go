package database

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"

	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
)

// CopyTo writes a single server's database, as it is at one moment, to a new file. In the copy the running sandboxes are paused.
// It returns the snapshots that the copy names.
func (db *DB) CopyTo(ctx context.Context, file string, running []sandbox.BackupCopy) (snapshots []string, err error) {
	if err := db.vacuumInto(ctx, file); err != nil {
		return nil, err
	}
	copied, err := Open(ctx, file)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, copied.Close()) }()

	byMachine := make(map[string]sandbox.BackupCopy)
	byID := make(map[string]sandbox.BackupCopy)
	for _, saved := range running {
		byMachine[saved.MachineID] = saved
		byID[saved.ID] = saved
	}
	records, err := copied.Sandboxes.Sandboxes(ctx, sandbox.Query{State: sandbox.Running})
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		restored, err := sandbox.AsRestored(record, byMachine, byID)
		if err != nil {
			return nil, err
		}
		if err := copied.Sandboxes.UpdateSandbox(ctx, &restored); err != nil {
			return nil, err
		}
	}
	return copied.Sandboxes.SnapshotsInUse(ctx, "")
}

func (db *DB) vacuumInto(ctx context.Context, file string) error {
	return db.readers.exec(ctx, `VACUUM INTO @file`, params{"file": file})
}

// Detached is what a copy of the database names besides snapshots and volumes.
type Detached struct {
	Archived  []archive.Entry
	Artifacts []artifact.Record
}

// Detach makes a copy of the database independent of its server. The copy forgets the server's archive and image store, so the caller must
// put the archived snapshots and the needed images beside it. Unless withTokens is set, the copy also loses the tokens that open its sandboxes.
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

func (db *DB) detachInto(ctx context.Context, file string, withTokens bool) (Detached, error) {
	archived, err := selectAll(ctx, db.readers, archivedColumns, selectArchived, nil)
	if err != nil {
		return Detached{}, err
	}
	artifacts, err := db.Artifacts.Artifacts(ctx, artifact.Query{})
	if err != nil {
		return Detached{}, err
	}
	changes := []statement{{query: `DELETE FROM archived`}, {query: `DELETE FROM archive_objects`}, {query: `DELETE FROM archive_keys`}}
	changes = append(changes, forgetImageStore()...)
	changes = append(changes, statement{query: `DELETE FROM image_store_keys`})
	if !withTokens {
		changes = append(changes, statement{query: `UPDATE sandboxes SET token = '' WHERE token != ''`})
	}
	if err := db.quick.transact(ctx, changes...); err != nil {
		return Detached{}, err
	}
	// The old file's free pages still hold what was deleted.
	if err := db.vacuumInto(ctx, file); err != nil {
		return Detached{}, err
	}
	return Detached{Archived: archived, Artifacts: artifacts}, nil
}

// ReissueTokens gives a new token to each sandbox that Detach has left without one.
func (db *DB) ReissueTokens(ctx context.Context) error {
	ids, err := selectValues[string](ctx, db.readers, `SELECT id FROM sandboxes WHERE token = '' AND state != 'ended'`, nil)
	if err != nil {
		return err
	}
	var changes []statement
	for _, id := range ids {
		token := id + "_" + strings.ToLower(rand.Text())
		changes = append(changes, newStatement(`UPDATE sandboxes SET token = @token WHERE id = @id`, params{"id": id, "token": token}))
	}
	return db.durable.transact(ctx, changes...)
}

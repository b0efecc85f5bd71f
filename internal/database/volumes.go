package database

import (
	"context"
	"database/sql"

	"ramet/internal/storage/volume"
)

// PutVolume implements volume.Store.
func (s *VolumeStore) PutVolume(ctx context.Context, r volume.Record) error {
	_, err := s.durable.exec(ctx, `INSERT INTO volumes (id, project, name, size_mib, created_at) VALUES (?, ?, ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET size_mib = excluded.size_mib`, r.ID, r.Project, r.Name, r.SizeMiB, toMicros(r.CreatedAt))
	return err
}

// DeleteVolume implements volume.Store.
func (s *VolumeStore) DeleteVolume(ctx context.Context, id string) error {
	_, err := s.durable.exec(ctx, `DELETE FROM volumes WHERE id = ?`, id)
	return err
}

// Volumes implements volume.Store.
func (s *VolumeStore) Volumes(ctx context.Context) ([]volume.Record, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (r volume.Record, err error) {
		err = rows.Scan(&r.ID, &r.Project, &r.Name, &r.SizeMiB, micros{&r.CreatedAt})
		return r, err
	}, `SELECT id, project, name, size_mib, created_at FROM volumes WHERE `+s.pick(`? = ''`, `project IN (SELECT project FROM anchors WHERE name = 'volumes' AND node = ?)`), s.node())
}

// SandboxesWithVolume implements volume.Store.
func (s *VolumeStore) SandboxesWithVolume(ctx context.Context, id string) ([]string, error) {
	return selectAll(ctx, s.readers, scanOne[string], `SELECT DISTINCT sandboxes.id FROM sandboxes, `+s.elementsOf(`mounts`)+` AS mount
		WHERE mounts != '' AND state != 'ended' AND mount.value ->> 'volume_id' = ? LIMIT 5`, id)
}

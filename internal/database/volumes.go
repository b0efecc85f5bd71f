package database

import (
	"context"
	"fmt"

	"ramet/internal/storage/volume"
)

// VolumeStore stores the records of volumes.
type VolumeStore struct{ *core }

func volumeColumns(r *volume.Record) columns {
	return columns{
		"id":         &r.ID,
		"project":    &r.Project,
		"name":       &r.Name,
		"size_mib":   &r.SizeMiB,
		"created_at": micros{&r.CreatedAt},
	}
}

// PutVolume implements volume.Store.
func (s *VolumeStore) PutVolume(ctx context.Context, r volume.Record) error {
	query := insertInto("volumes", volumeColumns) + ` ON CONFLICT (id) DO UPDATE SET size_mib = excluded.size_mib`
	return s.durable.exec(ctx, query, volumeColumns(&r))
}

// DeleteVolume implements volume.Store.
func (s *VolumeStore) DeleteVolume(ctx context.Context, id string) error {
	return s.durable.exec(ctx, `DELETE FROM volumes WHERE id = @id`, params{"id": id})
}

// Volumes implements volume.Store.
func (s *VolumeStore) Volumes(ctx context.Context) ([]volume.Record, error) {
	query := `SELECT ` + columnList(volumeColumns) + ` FROM volumes WHERE ` + s.dialect.fragments().volumeIsHere
	return selectAll(ctx, s.readers, volumeColumns, query, params{"node": s.dialect.nodeName()})
}

// SandboxesWithVolume implements volume.Store.
func (s *VolumeStore) SandboxesWithVolume(ctx context.Context, id string) ([]string, error) {
	mounts := fmt.Sprintf(s.dialect.fragments().jsonElements, "mounts")
	query := `SELECT DISTINCT sandboxes.id FROM sandboxes, ` + mounts + ` AS mount
		WHERE mounts != '' AND state != 'ended' AND mount.value ->> 'volume_id' = @id LIMIT 5`
	return selectValues[string](ctx, s.readers, query, params{"id": id})
}

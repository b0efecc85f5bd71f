package native

import (
	"context"
	"net/http"
)

// Archive describes where unused snapshots go.
type Archive struct {
	Snapshots    int   `json:"snapshots" doc:"Named ones, pauses, steps and fork points"`
	UnderOldKeys int   `json:"under_old_keys" doc:"Those that are still to be encrypted anew after a rotation"`
	Objects      int   `json:"objects"`
	SizeBytes    int64 `json:"size_bytes" doc:"Of all objects, with those that are in their time of grace"`
}

func (s *server) describeArchive(ctx context.Context, _ *struct{}) (*body[Archive], error) {
	if err := mayManage(ctx); err != nil {
		return nil, err
	}
	totals, err := s.Archive.Totals(ctx)
	return &body[Archive]{Archive{totals.Snapshots, totals.UnderOldKeys, totals.Objects, totals.Bytes}}, err
}

func (s *server) registerArchive() {
	route(s, operation("archiveSandbox", http.MethodPost, "/sandboxes/{id}/archive", http.StatusOK, "Pause a sandbox, and move it to the archive now"),
		func(ctx context.Context, in *InSandbox) (*body[Sandbox], error) {
			if err := s.Archive.Check(); err != nil {
				return nil, err
			}
			paused, err := s.Sandboxes.Pause(ctx, keyOf(ctx).Project, in.ID, false)
			if err == nil {
				err = s.Archive.MoveSandbox(ctx, paused.ID)
			}
			if err != nil {
				return nil, err
			}
			return described(s.Sandboxes.Get(ctx, paused.Project, paused.ID))
		})
	route(s, operation("archiveSnapshot", http.MethodPost, "/snapshots/{snapshot}/archive", http.StatusOK, "Move a snapshot to the archive now"),
		func(ctx context.Context, in *InSnapshot) (*body[Snapshot], error) {
			record, err := s.Sandboxes.Snapshot(ctx, keyOf(ctx).Project, in.ID)
			if err == nil {
				record.Archived, err = true, s.Archive.MoveSnapshot(ctx, record.Project, record.ID)
			}
			return describedSnapshot(record, err)
		})
	route(s, operation("getArchive", http.MethodGet, "/archive", http.StatusOK, "Describe the archive"), s.describeArchive)
	route(s, operation("rotateArchiveKey", http.MethodPost, "/archive/rotate", http.StatusOK, "Replace the archive's keys; what it holds is encrypted anew in the background"),
		func(ctx context.Context, _ *struct{}) (*body[Archive], error) {
			if err := mayManage(ctx); err != nil {
				return nil, err
			} else if err := s.Archive.Rotate(ctx); err != nil {
				return nil, err
			}
			return s.describeArchive(ctx, nil)
		})
}

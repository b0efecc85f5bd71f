package native

import (
	"context"
	"net/http"

	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
)

// Archive describes where unused snapshots go.
type Archive struct {
	Snapshots    int   `json:"snapshots" doc:"Named ones, pauses, steps and fork points"`
	UnderOldKeys int   `json:"under_old_keys" doc:"Those that are still to be encrypted anew after a rotation"`
	Objects      int   `json:"objects"`
	SizeBytes    int64 `json:"size_bytes" doc:"Of all objects, with those that are in their time of grace"`
}

type archiveRoutes struct{ *server }

func (s archiveRoutes) register() {
	register(s, s.archiveSandbox, route{
		ID: "archiveSandbox", Pattern: "POST /sandboxes/{id}/archive", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Pause a sandbox, and move it to the archive now",
	})
	register(s, s.archiveSnapshot, route{
		ID: "archiveSnapshot", Pattern: "POST /snapshots/{snapshot}/archive", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: toSnapshot,
		Summary: "Move a snapshot to the archive now",
	})
	register(s, s.getArchive, route{
		ID: "getArchive", Pattern: "GET /archive", Status: http.StatusOK,
		Scope: apikey.All, AdminOnly: true, Routing: routing.Anywhere,
		Summary: "Describe the archive",
	})
	register(s, s.rotateArchiveKey, route{
		ID: "rotateArchiveKey", Pattern: "POST /archive/rotate", Status: http.StatusOK,
		Scope: apikey.All, AdminOnly: true, Routing: routing.Anywhere,
		Summary: "Replace the archive's keys; what it holds is encrypted anew in the background",
	})
}

func (s archiveRoutes) archiveSandbox(ctx context.Context, in *InSandbox) (*body[Sandbox], error) {
	record, err := s.Snapshots.ArchiveSandbox(ctx, s.Archive, projectOf(ctx), in.ID)
	return s.replySandbox(ctx, record, err)
}

func (s archiveRoutes) archiveSnapshot(ctx context.Context, in *InSnapshot) (*body[Snapshot], error) {
	record, err := s.Snapshots.Archive(ctx, s.Archive, projectOf(ctx), in.ID)
	return reply(describeSnapshot(record)), err
}

func (s archiveRoutes) getArchive(ctx context.Context, _ *empty) (*body[Archive], error) {
	totals, err := s.Archive.Totals(ctx)
	if err != nil {
		return nil, err
	}
	return reply(Archive{Snapshots: totals.Snapshots, UnderOldKeys: totals.UnderOldKeys, Objects: totals.Objects, SizeBytes: totals.Bytes}), nil
}

func (s archiveRoutes) rotateArchiveKey(ctx context.Context, in *empty) (*body[Archive], error) {
	if err := s.Archive.Rotate(ctx); err != nil {
		return nil, err
	}
	return s.getArchive(ctx, in)
}

package server

import (
	"context"
	"log/slog"
	"time"

	"ramet/internal/sandbox"
)

// prepare waits out a full disk. The server goes on serving meanwhile, since a delete may be what frees that.
func prepare(ctx context.Context, manager *sandbox.Manager, diskLeft func() int64, log *slog.Logger) error {
	for {
		err := manager.Prepare(ctx)
		if err == nil || ctx.Err() != nil || diskLeft() >= 0 {
			return err
		}
		const full = "the host's disk is full, so no sandbox can start; reads and deletes work, so delete snapshots, paused sandboxes or volumes, or free other space"
		log.Error(full, "error", err)
		manager.SetProgress(full)
		tellSystemdReady()
		for diskLeft() < 0 {
			select {
			case <-time.After(250 * time.Millisecond):
			case <-ctx.Done():
				return err
			}
		}
		manager.SetProgress("starting")
	}
}

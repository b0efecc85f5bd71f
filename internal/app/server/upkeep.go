package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"ramet/internal/api"
	"ramet/internal/database"
	"ramet/internal/project/audit"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/datadir"
)

// Retention is how long records of the past stay. Zero is for ever.
type Retention struct{ Events, Usage, Audit time.Duration }

// keepUp runs the periodic jobs, each first at once, until the result is called.
func keepUp(ctx context.Context, options Options, records *database.DB, s api.Services, archive *archive.Archive, reserve *datadir.Reserve, node *membership) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	every := func(interval time.Duration, what string, job func(context.Context) error) {
		running.Go(func() {
			var complained time.Time
			for ticks := time.Tick(interval); ctx.Err() == nil; {
				if err := job(ctx); err != nil && ctx.Err() == nil && time.Since(complained) > time.Minute {
					complained = time.Now()
					options.Log.Error("could not "+what, "error", err)
				}
				select {
				case <-ticks:
				case <-ctx.Done():
				}
			}
		})
	}
	// once is for what one node does for all.
	once := func(job func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			if !node.leads() {
				return nil
			}
			return job(ctx)
		}
	}
	if node != nil {
		began := time.Now()
		every(min(options.Bucket.Grace/4, time.Minute), "share the base template", func(ctx context.Context) error {
			if !node.leads() && time.Since(began) < 5*time.Minute { // The leader's may be the same.
				return nil
			}
			return node.shareBase(ctx, s)
		})
		every(min(options.Bucket.Grace/4, time.Hour), "clear up the bucket", once(node.depot.Collect))
		every(min(options.Bucket.Grace/4, time.Minute), "clear up the copies of snapshots", node.snapshots.Evict)
		every(2*time.Second, "fetch the images of pools", s.Templates.FillPools)
	}
	if options.Home != "" {
		every(homeInterval, "copy the home region's keys", once(s.Keys.Follow))
	}
	every(10*time.Minute, "remove old records", once(func(ctx context.Context) error {
		return records.Sandboxes.ForgetSandboxes(ctx, time.Now().Add(-sandbox.KeepEnded))
	}))
	every(time.Second, "hold disk space in reserve", func(context.Context) error { return reserve.Fill() })
	every(time.Second, "store the audit log", func(ctx context.Context) error { return s.Audit.Flush(ctx, false) })
	every(5*time.Second, "store the usage", s.Usage.Flush)
	every(time.Minute, "measure the running sandboxes", func(context.Context) error { return s.UsageSources.Running() })
	every(10*time.Minute, "measure what is stored", func(ctx context.Context) error { return s.Usage.Refresh(ctx, s.UsageSources) })
	every(time.Second, "delete expired artifacts", once(s.Artifacts.DeleteExpired))
	every(options.Archive.Interval(), "keep the archive up", archive.Tidy)
	forget := func(what string, after time.Duration, job func(context.Context, time.Time) error) {
		if after > 0 {
			every(10*time.Minute, "remove old "+what, once(func(ctx context.Context) error { return job(ctx, time.Now().Add(-after)) }))
		}
	}
	forget("events", options.Keep.Events, records.Events.ForgetEvents)
	forget("usage", options.Keep.Usage, records.Usage.ForgetUsage)
	forget("entries of the audit log", options.Keep.Audit, records.Audit.ForgetAudit)
	return func() {
		cancel()
		running.Wait()
	}
}

func flushAtLast(log *slog.Logger, meter *usage.Meter, trail *audit.Log) {
	if err := errors.Join(meter.Flush(context.Background()), trail.Flush(context.Background(), false)); err != nil {
		log.Error("the last of the usage or the audit log is lost", "error", err)
	}
}

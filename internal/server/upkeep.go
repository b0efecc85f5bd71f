package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"ramet/internal/api"
	"ramet/internal/audit"
	"ramet/internal/store"
	"ramet/internal/usage"
)

// Retention is how long records of the past stay. Zero is for ever.
type Retention struct{ Events, Usage, Audit time.Duration }

// keepUp runs the periodic jobs, each first at once, until the result is called.
func keepUp(ctx context.Context, options Options, records *store.Store, s api.Services) (stop func()) {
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
	every(time.Second, "store the audit log", func(ctx context.Context) error { return s.Audit.Flush(ctx, false) })
	every(5*time.Second, "store the usage", s.Usage.Flush)
	every(time.Minute, "measure the running sandboxes", func(context.Context) error { return s.UsageSources.Running() })
	every(10*time.Minute, "measure what is stored", func(ctx context.Context) error { return s.Usage.Refresh(ctx, s.UsageSources) })
	every(time.Minute, "delete expired artifacts", s.Artifacts.DeleteExpired)
	every(options.Archive.Interval(), "keep the archive up", s.Archive.Tidy)
	forget := func(what string, after time.Duration, job func(context.Context, time.Time) error) {
		if after > 0 {
			every(10*time.Minute, "remove old "+what, func(ctx context.Context) error { return job(ctx, time.Now().Add(-after)) })
		}
	}
	forget("events", options.Keep.Events, records.ForgetEvents)
	forget("usage", options.Keep.Usage, records.ForgetUsage)
	forget("entries of the audit log", options.Keep.Audit, records.ForgetAudit)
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

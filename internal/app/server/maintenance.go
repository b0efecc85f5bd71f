package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"ramet/internal/sandbox"
)

// Retention is how long records of the past stay. Zero is for ever.
type Retention struct{ Events, Usage, Audit time.Duration }

// job is periodic work. It runs once at the start, and then at each interval.
type job struct {
	// what completes "could not ..." in the log.
	what  string
	every time.Duration
	run   func(context.Context) error
	// leaderOnly marks work that one server does for the whole cluster.
	leaderOnly bool
}

// startMaintenance runs all jobs until the server closes.
func (s *server) startMaintenance(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, each := range slices.Concat(s.deployment.maintenanceJobs(), s.commonJobs(), s.retentionJobs()) {
		running.Go(func() { s.repeat(ctx, each) })
	}
	s.closers.pushFunc(func() {
		cancel()
		running.Wait()
	})
}

func (s *server) commonJobs() []job {
	fillReserve := func(context.Context) error { return s.data.reserve.Fill() }
	measureRunning := func(context.Context) error { return s.measureRunning() }
	measureStored := func(ctx context.Context) error { return s.usage.Refresh(ctx, s.usageSources()) }
	jobs := []job{
		{what: "hold disk space in reserve", every: time.Second, run: fillReserve},
		{what: "store the audit log", every: time.Second, run: s.flushAudit},
		{what: "keep the images within their budget", every: time.Second, run: s.images.KeepWithinBudget},
		{what: "fetch the images of pools", every: 2 * time.Second, run: s.templates.FillPools},
		{what: "store the usage", every: 5 * time.Second, run: s.usage.Flush},
		{what: "measure the running sandboxes", every: time.Minute, run: measureRunning},
		{what: "measure what is stored", every: 10 * time.Minute, run: measureStored},
		{what: "delete expired artifacts", every: time.Second, run: s.artifacts.DeleteExpired, leaderOnly: true},
		{what: "keep the archive up", every: s.options.Archive.Interval(), run: s.archive.Maintain},
	}
	if s.options.Home != "" {
		jobs = append(jobs, job{what: "copy the home region's keys", every: homeInterval, run: s.keys.Follow, leaderOnly: true})
	}
	return jobs
}

// retentionJobs delete the records that are older than the server keeps them.
func (s *server) retentionJobs() []job {
	var jobs []job
	add := func(what string, keep time.Duration, deleteBefore func(context.Context, time.Time) error) {
		if keep <= 0 {
			return
		}
		run := func(ctx context.Context) error { return deleteBefore(ctx, time.Now().Add(-keep)) }
		jobs = append(jobs, job{what: "remove old " + what, every: 10 * time.Minute, run: run, leaderOnly: true})
	}
	add("records", sandbox.KeepEnded, s.db.Sandboxes.ForgetSandboxes)
	add("events", s.options.Keep.Events, s.db.Events.ForgetEvents)
	add("usage", s.options.Keep.Usage, s.db.Usage.ForgetUsage)
	add("entries of the audit log", s.options.Keep.Audit, s.db.Audit.ForgetAudit)
	return jobs
}

// repeat runs a job until ctx ends. It logs at most one failure a minute.
func (s *server) repeat(ctx context.Context, j job) {
	var loggedAt time.Time
	ticks := time.Tick(j.every)
	for ctx.Err() == nil {
		err := s.runOnce(ctx, j)
		if err != nil && ctx.Err() == nil && time.Since(loggedAt) > time.Minute {
			loggedAt = time.Now()
			s.log.Error("could not "+j.what, "error", err)
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

func (s *server) runOnce(ctx context.Context, j job) error {
	if j.leaderOnly && !s.cluster.isLeader() {
		return nil
	}
	return j.run(ctx)
}

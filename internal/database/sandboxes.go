package database

import (
	"context"
	"slices"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// SandboxRecords stores the records of sandboxes.
type SandboxRecords struct{ *core }

func sandboxColumns(r *sandbox.Record) columns {
	return columns{
		"id":        &r.ID,
		"project":   &r.Project,
		"name":      &r.Name,
		"labels":    asJSONOrEmpty(&r.Labels),
		"group_id":  &r.Group,
		"parent_id": &r.ParentID,
		"lineage":   asJSONOrEmpty(&r.Lineage),
		"token":     &r.Token,

		"template":      &r.Template,
		"image":         &r.Image,
		"defaults":      asJSON(&r.Defaults),
		"env":           asJSON(&r.Env),
		"network":       asJSON(&r.Network),
		"mounts":        asJSONOrEmpty(&r.Mounts),
		"history_steps": &r.History.Steps,
		"history_mib":   &r.History.MiB,

		"isolation":     &r.Isolation,
		"cpus":          &r.CPUs,
		"gpus":          &r.GPUs,
		"memory_mib":    &r.MemoryMiB,
		"disk_mib":      &r.DiskMiB,
		"max_processes": &r.MaxProcesses,
		"machine_id":    &r.MachineID,
		"node":          &r.Node,
		"node_price":    &r.NodePrice,

		"state":      &r.State,
		"cause":      &r.Cause,
		"notice":     &r.Notice,
		"created_at": micros{&r.CreatedAt},
		"paused_at":  micros{&r.PausedAt},
		"ended_at":   micros{&r.EndedAt},
		"end_reason": &r.EndReason,
		"end_detail": &r.EndDetail,

		"ttl_ns":     &r.TTL,
		"deadline":   micros{&r.Deadline},
		"hold_until": micros{&r.HoldUntil},
		"idle":       asJSON(&r.Idle),
		"persistent": &r.Persistent,
		"was_paused": &r.WasPaused,

		"snapshot":      &r.Snapshot,
		"saved_at":      micros{&r.SavedAt},
		"lost_at":       micros{&r.LostAt},
		"loss_reported": &r.LossReported,

		"idempotency_key": &r.IdempotencyKey,
		"fingerprint":     &r.Fingerprint,
		"attempt":         &r.Attempt,
	}
}

var (
	sandboxColumnNames = columnNames(sandboxColumns)
	sandboxColumnList  = columnList(sandboxColumns)

	// updateSandbox sets the columns that can change after a create. Its parameters come from updateParams.
	updateSandbox = `UPDATE sandboxes SET ` + assignments(
		"labels", "lineage", "token", "env", "network", "mounts", "cpus", "memory_mib", "disk_mib", "machine_id",
		"state", "cause", "notice", "paused_at", "ended_at", "end_reason", "end_detail",
		"ttl_ns", "deadline", "hold_until", "idle", "persistent", "was_paused",
		"snapshot", "saved_at", "lost_at", "loss_reported", "purge_at")
)

func updateParams(r *sandbox.Record) params {
	return sandboxColumns(r).with(params{"purge_at": toMicros(r.PurgeAt())})
}

// selectSandboxes takes what follows WHERE.
func (s *SandboxRecords) selectSandboxes(ctx context.Context, from *pool, where string, values params) ([]sandbox.Record, error) {
	resultColumns := func(r *sandbox.Record) columns {
		return sandboxColumns(r).with(columns{"is_archived": &r.Archived})
	}
	query := `SELECT ` + sandboxColumnList + `, ` + s.dialect.fragments().sandboxIsArchived + ` AS is_archived FROM sandboxes WHERE ` + where
	return selectAll(ctx, from, resultColumns, query, values)
}

// InsertSandboxes implements sandbox.Store.
func (s *SandboxRecords) InsertSandboxes(ctx context.Context, records ...sandbox.Record) error {
	defer s.newEvents.raise()
	rows := make([]columns, len(records))
	for i := range records {
		rows[i] = sandboxColumns(&records[i]).with(params{"node": s.dialect.nodeName()})
	}
	err := s.dialect.retryUntilKnown(func() error {
		return s.quick.insert(ctx, "sandboxes", sandboxColumnNames, rows, s.dialect.fragments().onRepeatedInsert)
	})
	if s.dialect.isDuplicate(err) {
		return s.explainDuplicate(ctx, records, err)
	}
	return err
}

var errKeyTaken = errdefs.New(errdefs.Conflict, "another request with this Idempotency-Key has come first")

// explainDuplicate finds out whether a name or an idempotency key was taken, since the driver's code is the same for both.
func (s *SandboxRecords) explainDuplicate(ctx context.Context, records []sandbox.Record, duplicate error) error {
	hasName := slices.ContainsFunc(records, func(r sandbox.Record) bool { return r.Name != "" })
	for _, r := range records {
		if r.IdempotencyKey == "" {
			continue
		}
		if !hasName {
			return errKeyTaken
		}
		_, err := s.SandboxByKey(ctx, r.Project, r.IdempotencyKey)
		if err == nil {
			return errKeyTaken
		}
		if !errdefs.Is(err, errdefs.NotFound) {
			return err
		}
	}
	if hasName {
		return nameTaken("sandbox")
	}
	return duplicate
}

func nameTaken(kind string) error {
	return &errdefs.Error{Code: errdefs.Conflict, Field: "name", Message: "name: the project has a " + kind + " of this name already"}
}

// UpdateSandbox implements sandbox.Store.
func (s *SandboxRecords) UpdateSandbox(ctx context.Context, r *sandbox.Record) error {
	return s.update(ctx, s.quick, r)
}

// CommitSandboxes implements sandbox.Store.
func (s *SandboxRecords) CommitSandboxes(ctx context.Context, records ...*sandbox.Record) error {
	return s.update(ctx, s.durable, records...)
}

func (s *SandboxRecords) update(ctx context.Context, in *pool, records ...*sandbox.Record) error {
	defer s.newEvents.raise()
	updates := make([]statement, len(records))
	for i, r := range records {
		updates[i] = s.dialect.fence(updateSandbox, updateParams(r))
	}
	return s.dialect.retryUntilKnown(func() error { return in.transact(ctx, updates...) })
}

// ClaimAttempt implements sandbox.Store.
func (s *SandboxRecords) ClaimAttempt(ctx context.Context, id, attempt string) (bool, error) {
	const query = `UPDATE sandboxes SET attempt = '' WHERE id = @id AND attempt = @attempt AND attempt != ''`
	return s.quick.change(context.WithoutCancel(ctx), query, params{"id": id, "attempt": attempt})
}

// WithdrawAttempt implements sandbox.Store.
func (s *SandboxRecords) WithdrawAttempt(ctx context.Context, id, attempt string) (bool, error) {
	const query = `UPDATE sandboxes SET attempt = '', idempotency_key = '' WHERE id = @id AND attempt = @attempt AND attempt != ''`
	return s.quick.change(context.WithoutCancel(ctx), query, params{"id": id, "attempt": attempt})
}

// Sandbox implements sandbox.Store.
func (s *SandboxRecords) Sandbox(ctx context.Context, project, id string) (sandbox.Record, error) {
	record, err := s.findSandbox(ctx, `id = @id AND project = @project`, params{"project": project, "id": id})
	if !errdefs.Is(err, errdefs.NotFound) {
		return record, err
	}
	return s.findSandbox(ctx, `project = @project AND name = @name AND name != '' AND state != 'ended'`, params{"project": project, "name": id})
}

// SandboxOfAnyProject implements sandbox.Store.
func (s *SandboxRecords) SandboxOfAnyProject(ctx context.Context, id string) (sandbox.Record, error) {
	return s.findSandbox(ctx, `id = @id`, params{"id": id})
}

// SandboxByKey implements sandbox.Store.
func (s *SandboxRecords) SandboxByKey(ctx context.Context, project, key string) (sandbox.Record, error) {
	return s.findSandbox(ctx, `project = @project AND idempotency_key = @key AND idempotency_key != ''`, params{"project": project, "key": key})
}

// findSandbox reads on the writer's connection, since a write empties the cache of every other connection to SQLite.
func (s *SandboxRecords) findSandbox(ctx context.Context, where string, values params) (sandbox.Record, error) {
	found, err := s.selectSandboxes(context.WithoutCancel(ctx), s.quick, where, values)
	if err != nil {
		return sandbox.Record{}, err
	}
	if len(found) == 0 {
		return sandbox.Record{}, errdefs.New(errdefs.NotFound, "no such sandbox")
	}
	return found[0], nil
}

// SandboxesToPurge implements sandbox.Store.
func (s *SandboxRecords) SandboxesToPurge(ctx context.Context, now time.Time) ([]sandbox.Record, error) {
	const where = `purge_at != 0 AND purge_at <= @now AND node IN ('', @node) LIMIT 1000`
	return s.selectSandboxes(ctx, s.readers, where, params{"now": toMicros(now), "node": s.dialect.nodeName()})
}

// StateCount is how many of a project's sandboxes are in one state.
type StateCount struct {
	Project, State string
	Count          int
}

// CountSandboxes counts the sandboxes that have not ended. The counts of a fleet's nodes add up to the whole.
func (s *SandboxRecords) CountSandboxes(ctx context.Context) ([]StateCount, error) {
	resultColumns := func(c *StateCount) columns {
		return columns{"project": &c.Project, "state": &c.State, "count": &c.Count}
	}
	const query = `SELECT project, state, count(*) AS count FROM sandboxes
		WHERE state != 'ended' AND (node = @node OR (node = '' AND @is_leader)) GROUP BY project, state`
	return selectAll(ctx, s.readers, resultColumns, query, params{"node": s.dialect.nodeName(), "is_leader": s.dialect.isLeader()})
}

// ForgetSandboxes deletes the records of the sandboxes that ended before a time.
func (s *SandboxRecords) ForgetSandboxes(ctx context.Context, endedBefore time.Time) error {
	if err := s.forgetOrphanedTraffic(ctx); err != nil {
		return err
	}
	const isOld = `state = @ended AND ended_at < @before`
	old := params{"ended": sandbox.Ended, "before": toMicros(endedBefore)}
	for {
		// The search takes no lock, and each delete is short enough not to hold up a create.
		first, err := selectValues[int64](ctx, s.readers, `SELECT seq FROM sandboxes WHERE `+isOld+` ORDER BY seq LIMIT 1`, old)
		if err != nil || len(first) == 0 {
			return err
		}
		batch := params{"first": first[0], "last": first[0] + 200}.with(old)
		if err := s.quick.exec(ctx, `DELETE FROM sandboxes WHERE seq BETWEEN @first AND @last AND `+isOld, batch); err != nil {
			return err
		}
	}
}

// forgetOrphanedTraffic deletes the traffic of templates' start commands, which have no record for a trigger to act on.
func (s *SandboxRecords) forgetOrphanedTraffic(ctx context.Context) error {
	const query = `SELECT DISTINCT sandbox_id FROM traffic WHERE NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = sandbox_id)`
	orphans, err := selectValues[string](ctx, s.readers, query, nil)
	if err != nil {
		return err
	}
	for _, id := range orphans {
		if err := s.quick.exec(ctx, `DELETE FROM traffic WHERE sandbox_id = @id`, params{"id": id}); err != nil {
			return err
		}
	}
	return nil
}

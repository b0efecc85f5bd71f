package database

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const sandboxColumns = `id, project, template, isolation, cpus, memory_mib, disk_mib, max_processes, env,
	state, created_at, deadline, ended_at, end_reason, end_detail, idempotency_key, fingerprint,
	parent_id, name, persistent, ttl_ns, snapshot, notice, machine_id, token, group_id, history_steps, history_mib, lineage, network, image, defaults,
	labels, idle, paused_at, mounts, cause, node, gpus, attempt, node_price,
	was_paused, saved_at, lost_at, loss_reported, hold_until`

func (s *core) selectSandboxes() string {
	return `SELECT ` + sandboxColumns + `, ` + s.pick(`state = 'paused' AND EXISTS (SELECT 1 FROM archived WHERE archived.snapshot = sandboxes.snapshot)`, `state = 'paused' AND node = ''`) + ` FROM sandboxes `
}

func scanSandbox(rows *sql.Rows) (r sandbox.Record, err error) {
	var env, lineage, network, defaults, labels, idle, mounts []byte
	var created, deadline, ended, paused, saved, lost, held int64
	err = rows.Scan(&r.ID, &r.Project, &r.Template, &r.Isolation, &r.CPUs, &r.MemoryMiB, &r.DiskMiB, &r.MaxProcesses, &env,
		&r.State, &created, &deadline, &ended, &r.EndReason, &r.EndDetail, &r.IdempotencyKey, &r.Fingerprint,
		&r.ParentID, &r.Name, &r.Persistent, &r.TTL, &r.Snapshot, &r.Notice, &r.MachineID, &r.Token, &r.Group, &r.History.Steps, &r.History.MiB,
		&lineage, &network, &r.Image, &defaults, &labels, &idle, &paused, &mounts, &r.Cause, &r.Node, &r.GPUs, &r.Attempt, &r.NodePrice,
		&r.WasPaused, &saved, &lost, &r.LossReported, &held, &r.Archived)
	if err != nil {
		return r, err
	}
	r.CreatedAt, r.Deadline, r.EndedAt, r.PausedAt = fromMicros(created), fromMicros(deadline), fromMicros(ended), fromMicros(paused)
	r.SavedAt, r.LostAt, r.HoldUntil = fromMicros(saved), fromMicros(lost), fromMicros(held)
	err = errors.Join(decode(env, &r.Env), decode(lineage, &r.Lineage), decode(network, &r.Network), decode(defaults, &r.Defaults),
		decode(labels, &r.Labels), decode(idle, &r.Idle), decode(mounts, &r.Mounts))
	return r, err
}

func encodeList[Item any](list []Item) string {
	if len(list) == 0 {
		return ""
	}
	return encode(list)
}

func encodeLabels(labels map[string]string) string {
	if len(labels) == 0 {
		return ""
	}
	return encode(labels)
}

// InsertSandboxes implements sandbox.Store.
func (s *SandboxRecords) InsertSandboxes(ctx context.Context, records ...sandbox.Record) error {
	defer s.announce()
	var rows [][]any
	for _, r := range records {
		rows = append(rows, []any{
			r.ID, r.Project, r.Template, r.Isolation, r.CPUs, r.MemoryMiB, r.DiskMiB, r.MaxProcesses, encode(r.Env),
			r.State, toMicros(r.CreatedAt), toMicros(r.Deadline), toMicros(r.EndedAt), r.EndReason, r.EndDetail, r.IdempotencyKey, r.Fingerprint,
			r.ParentID, r.Name, r.Persistent, int64(r.TTL), r.Snapshot, r.Notice, r.MachineID, r.Token,
			r.Group, r.History.Steps, r.History.MiB, encodeList(r.Lineage), encode(r.Network), r.Image, encode(r.Defaults),
			encodeLabels(r.Labels), encode(r.Idle), toMicros(r.PausedAt), encodeList(r.Mounts), r.Cause, s.node(), r.GPUs, r.Attempt, r.NodePrice,
			r.WasPaused, toMicros(r.SavedAt), toMicros(r.LostAt), r.LossReported, toMicros(r.HoldUntil),
		})
	}
	slots, values := valuesOf(rows)
	err := s.settle(func() error {
		return s.quick.transact(ctx, statement{`INSERT INTO sandboxes (` + sandboxColumns + `) VALUES ` + slots + s.pick(``, ` ON CONFLICT (id) DO NOTHING`), values})
	})
	if isDuplicate(err, "sandboxes.name") {
		return &errdefs.Error{Code: errdefs.Conflict, Field: "name", Message: "name: the project has a sandbox of this name already"}
	} else if isDuplicate(err, "sandboxes.idempotency_key") {
		return errdefs.New(errdefs.Conflict, "another request with this Idempotency-Key has come first")
	}
	return err
}

// UpdateSandbox implements sandbox.Store.
func (s *SandboxRecords) UpdateSandbox(ctx context.Context, r *sandbox.Record) error {
	return s.updateSandboxes(ctx, s.quick, r)
}

// CommitSandboxes implements sandbox.Store.
func (s *SandboxRecords) CommitSandboxes(ctx context.Context, records ...*sandbox.Record) error {
	return s.updateSandboxes(ctx, s.durable, records...)
}

var errFenced = errdefs.New(errdefs.Conflict, "the sandbox is no longer this node's")

func (s *core) updateSandboxes(ctx context.Context, in *database, records ...*sandbox.Record) error {
	defer s.announce()
	var all []statement
	var unchanged error
	for _, r := range records {
		if s.shared == nil {
			all = append(all, statement{updateSandbox + ` WHERE id = ?`, append(changeable(r), r.ID)})
			continue
		}
		// This is the fence. One that has ended has no owner, and stays ended.
		unchanged, all = errFenced, append(all, statement{
			updateSandbox + `, stamp = ? WHERE id = ? AND CASE WHEN state = 'ended' THEN ?2 = 'ended' ELSE node = ? AND stamp <= ?29 END`,
			append(changeable(r), s.shared.stamp.Add(1), r.ID, s.shared.node),
		})
	}
	return s.settle(func() error { return in.transactOr(ctx, unchanged, all...) })
}

const updateSandbox = `UPDATE sandboxes SET env = ?, state = ?, deadline = ?, ended_at = ?, end_reason = ?, end_detail = ?,
	ttl_ns = ?, snapshot = ?, notice = ?, machine_id = ?, token = ?, lineage = ?, network = ?, labels = ?, idle = ?, paused_at = ?, purge_at = ?,
	cpus = ?, memory_mib = ?, disk_mib = ?, mounts = ?, cause = ?, persistent = ?,
	was_paused = ?, saved_at = ?, lost_at = ?, loss_reported = ?, hold_until = ?`

func changeable(r *sandbox.Record) []any {
	return []any{
		encode(r.Env), r.State, toMicros(r.Deadline), toMicros(r.EndedAt), r.EndReason, r.EndDetail,
		int64(r.TTL), r.Snapshot, r.Notice, r.MachineID, r.Token, encodeList(r.Lineage), encode(r.Network),
		encodeLabels(r.Labels), encode(r.Idle), toMicros(r.PausedAt), toMicros(r.PurgeAt()),
		r.CPUs, r.MemoryMiB, r.DiskMiB, encodeList(r.Mounts), r.Cause, r.Persistent,
		r.WasPaused, toMicros(r.SavedAt), toMicros(r.LostAt), r.LossReported, toMicros(r.HoldUntil),
	}
}

// Sandbox implements sandbox.Store.
func (s *SandboxRecords) Sandbox(ctx context.Context, project, id string) (sandbox.Record, error) {
	record, err := s.oneSandbox(ctx, `id = ? AND project = ?`, id, project)
	if errdefs.Is(err, errdefs.NotFound) {
		return s.oneSandbox(ctx, `project = ? AND name = ? AND name != '' AND state != 'ended'`, project, id)
	}
	return record, err
}

// EndAttempt implements sandbox.Store.
func (s *SandboxRecords) EndAttempt(ctx context.Context, id, attempt string, withdraw bool) (bool, error) {
	changed, err := s.quick.exec(context.WithoutCancel(ctx), `UPDATE sandboxes SET attempt = '', idempotency_key = CASE WHEN ? THEN '' ELSE idempotency_key END
		WHERE id = ? AND attempt = ? AND attempt != ''`, withdraw, id, attempt)
	return changed > 0, err
}

// SandboxOfAnyProject implements sandbox.Store.
func (s *SandboxRecords) SandboxOfAnyProject(ctx context.Context, id string) (sandbox.Record, error) {
	return s.oneSandbox(ctx, `id = ?`, id)
}

// SandboxByKey implements sandbox.Store.
func (s *SandboxRecords) SandboxByKey(ctx context.Context, project, key string) (sandbox.Record, error) {
	return s.oneSandbox(ctx, `project = ? AND idempotency_key = ? AND idempotency_key != ''`, project, key)
}

// oneSandbox reads on the writer's connection, whose cache a write does not empty.
func (s *core) oneSandbox(ctx context.Context, where string, args ...any) (sandbox.Record, error) {
	found, err := selectAll(context.WithoutCancel(ctx), s.quick, scanSandbox, s.selectSandboxes()+`WHERE `+where, args...)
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
	return selectAll(ctx, s.readers, scanSandbox, s.selectSandboxes()+`WHERE purge_at != 0 AND purge_at <= ? AND node IN ('', ?) LIMIT 1000`, toMicros(now), s.node())
}

// ForgetSandboxes removes the records of those that ended before a time.
func (s *SandboxRecords) ForgetSandboxes(ctx context.Context, endedBefore time.Time) error {
	// A template's start command has traffic, and no record.
	orphans, err := selectAll(ctx, s.readers, scanOne[string], `SELECT DISTINCT sandbox_id FROM traffic WHERE NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = sandbox_id)`)
	for i := 0; err == nil && i < len(orphans); i++ {
		_, err = s.quick.exec(ctx, `DELETE FROM traffic WHERE sandbox_id = ?`, orphans[i])
	}
	if err != nil {
		return err
	}
	for {
		// The search takes no lock, and each delete is short enough not to hold up a create.
		first, err := selectAll(ctx, s.readers, scanOne[int64],
			`SELECT seq FROM sandboxes WHERE state = ? AND ended_at < ? ORDER BY seq LIMIT 1`, sandbox.Ended, toMicros(endedBefore))
		if err != nil || len(first) == 0 {
			return err
		}
		_, err = s.quick.exec(ctx, `DELETE FROM sandboxes WHERE seq BETWEEN ?1 AND ?1 + 200 AND state = ?2 AND ended_at < ?3`,
			first[0], sandbox.Ended, toMicros(endedBefore))
		if err != nil {
			return err
		}
	}
}

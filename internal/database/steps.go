package database

import (
	"context"
	"database/sql"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const stepColumns = `sandbox_id, number, kind, command, process_id, outcome, exit_code, created_at, snapshot, failure, failure_detail, egress, disk_stamp`

func scanStep(rows *sql.Rows) (s sandbox.Step, err error) {
	var created, stamp int64
	var egress []byte
	err = rows.Scan(&s.SandboxID, &s.Number, &s.Kind, &s.Command, &s.ProcessID, &s.Outcome, &s.ExitCode, &created, &s.Snapshot,
		&s.Failure, &s.FailureDetail, &egress, &stamp, &s.Settled, &s.Bytes, &s.Replaced)
	if err != nil {
		return s, err
	}
	s.CreatedAt = fromMicros(created)
	s.DiskStamp = uint64(stamp)
	if s.Snapshot == "" && s.Failure == "" {
		s.Failure = sandbox.StepFailureUnknown
	}
	err = decode(egress, &s.Egress)
	return s, err
}

// AppendStep implements sandbox.Store.
func (s *StepRecords) AppendStep(ctx context.Context, step *sandbox.Step, most int) error {
	numbers, err := selectAll(ctx, s.quick, scanOne[int], `INSERT INTO steps (`+stepColumns+`)
		SELECT CAST(?1 AS TEXT), (SELECT coalesce(max(number) + 1, 0) FROM steps WHERE sandbox_id = ?1), ?2, ?3, ?4, ?5, CAST(?6 AS BIGINT), CAST(?7 AS BIGINT), ?8, ?10, ?11, ?12, CAST(?13 AS BIGINT)
		FROM sandboxes WHERE id = ?1 AND state != 'ended' AND node = ?9 ON CONFLICT DO NOTHING RETURNING number`,
		step.SandboxID, step.Kind, step.Command, step.ProcessID, step.Outcome, step.ExitCode, toMicros(step.CreatedAt), step.Snapshot, s.node(),
		step.Failure, step.FailureDetail, encode(step.Egress), int64(step.DiskStamp))
	if err != nil {
		return err
	} else if len(numbers) == 0 {
		return errdefs.New(errdefs.Conflict, "the step is there already, or its sandbox has ended")
	}
	if step.Number = numbers[0]; step.Number < most {
		return nil
	}
	return s.DropSteps(ctx, step.SandboxID, step.Number-most, sandbox.StepsLimit)
}

// SettleStep implements sandbox.Store.
func (s *StepRecords) SettleStep(ctx context.Context, step sandbox.Step) error {
	_, err := s.quick.exec(ctx, `UPDATE steps SET snapshot = ?, bytes = ?, replaced_bytes = ?, failure = ?, failure_detail = ? WHERE sandbox_id = ? AND number = ?`,
		step.Snapshot, step.Bytes, step.Replaced, step.Failure, step.FailureDetail, step.SandboxID, step.Number)
	return err
}

// AbandonUnsettledSteps implements sandbox.Store.
func (s *StepRecords) AbandonUnsettledSteps(ctx context.Context) error {
	_, err := s.quick.exec(ctx, `UPDATE steps SET snapshot = '', bytes = 0, failure = coalesce(nullif(failure, ''), ?)
		WHERE bytes IS NULL AND EXISTS (SELECT 1 FROM sandboxes WHERE id = sandbox_id AND node = ?)`, sandbox.StepServerStopped, s.node())
	return err
}

// mostDrops is how many runs of dropped steps are remembered. Two limits that take turns would add them without end.
const mostDrops = 32

// DropSteps implements sandbox.Store.
func (s *StepRecords) DropSteps(ctx context.Context, sandboxID string, upTo int, by sandbox.HistoryLimit) error {
	var all []statement
	if s.shared != nil { // Drops take turns with each other and with the sandbox's end, as all writes do in SQLite.
		all = append(all, statement{`SELECT FROM sandboxes WHERE id = ? FOR NO KEY UPDATE`, []any{sandboxID}})
	}
	// It lengthens the run that ends just before the oldest step, if that has the same limit.
	record := statement{`INSERT INTO dropped_steps (sandbox_id, first_number, last_number, by_limit, first_at, last_at)
		SELECT CAST(?1 AS TEXT), coalesce((SELECT first_number FROM dropped_steps WHERE sandbox_id = ?1 AND last_number = oldest - 1 AND by_limit = ?3), oldest),
			CAST(?2 AS BIGINT), CAST(?3 AS TEXT), CAST(?4 AS BIGINT), ?4
		FROM (SELECT min(number) AS oldest FROM steps WHERE sandbox_id = ?1) AS kept WHERE oldest <= ?2
		ON CONFLICT (sandbox_id, first_number) DO UPDATE SET last_number = excluded.last_number, last_at = excluded.last_at`,
		[]any{sandboxID, upTo, by, toMicros(time.Now())}}
	drop := statement{`DELETE FROM steps WHERE sandbox_id = ? AND number <= ?`, []any{sandboxID, upTo}}
	forget := statement{`DELETE FROM dropped_steps WHERE sandbox_id = ?1 AND first_number <= (
		SELECT first_number FROM dropped_steps WHERE sandbox_id = ?1 ORDER BY first_number DESC LIMIT 1 OFFSET ?2)`, []any{sandboxID, mostDrops}}
	return s.quick.transact(ctx, append(all, record, drop, forget)...)
}

// Drops implements sandbox.Store.
func (s *StepRecords) Drops(ctx context.Context, sandboxID string) ([]sandbox.Drop, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (d sandbox.Drop, err error) {
		err = rows.Scan(&d.First, &d.Last, &d.Limit, micros{&d.FirstAt}, micros{&d.LastAt})
		return d, err
	}, `SELECT first_number, last_number, by_limit, first_at, last_at FROM dropped_steps WHERE sandbox_id = ? ORDER BY first_number`, sandboxID)
}

// selectSteps takes a step of an older build to have replaced as much as it added.
const selectSteps = `SELECT ` + stepColumns + `, bytes IS NOT NULL, coalesce(bytes, 0), coalesce(replaced_bytes, bytes, 0) FROM steps`

// Steps implements sandbox.Store.
func (s *StepRecords) Steps(ctx context.Context, sandboxID string, from, limit int) ([]sandbox.Step, error) {
	return selectAll(ctx, s.readers, scanStep, selectSteps+` WHERE sandbox_id = ? AND number >= ? ORDER BY number LIMIT ?`, sandboxID, from, limit)
}

// LastStep implements sandbox.Store.
func (s *StepRecords) LastStep(ctx context.Context, sandboxID string) (sandbox.Step, error) {
	steps, err := selectAll(ctx, s.readers, scanStep, selectSteps+` WHERE sandbox_id = ? ORDER BY number DESC LIMIT 1`, sandboxID)
	if err != nil || len(steps) == 0 {
		return sandbox.Step{}, err
	}
	return steps[0], nil
}

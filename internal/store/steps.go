package store

import (
	"context"
	"database/sql"

	"ramet/internal/fault"
	"ramet/internal/sandbox"
)

const stepColumns = `sandbox_id, number, kind, command, process_id, outcome, exit_code, created_at, snapshot`

func scanStep(rows *sql.Rows) (s sandbox.Step, err error) {
	var created int64
	err = rows.Scan(&s.SandboxID, &s.Number, &s.Kind, &s.Command, &s.ProcessID, &s.Outcome, &s.ExitCode, &created, &s.Snapshot, &s.Bytes)
	s.CreatedAt = fromMicros(created)
	return s, err
}

// AppendStep implements sandbox.Store.
func (s *Store) AppendStep(ctx context.Context, step *sandbox.Step, most int) error {
	numbers, err := selectAll(ctx, s.quick, scanOne[int], `INSERT INTO steps (`+stepColumns+`)
		SELECT CAST(?1 AS TEXT), (SELECT coalesce(max(number) + 1, 0) FROM steps WHERE sandbox_id = ?1), ?2, ?3, ?4, ?5, CAST(?6 AS BIGINT), CAST(?7 AS BIGINT), ?8
		FROM sandboxes WHERE id = ?1 AND state != 'ended' AND node = ?9 ON CONFLICT DO NOTHING RETURNING number`,
		step.SandboxID, step.Kind, step.Command, step.ProcessID, step.Outcome, step.ExitCode, toMicros(step.CreatedAt), step.Snapshot, s.node())
	if err != nil {
		return err
	} else if len(numbers) == 0 {
		return fault.New(fault.Conflict, "the step is there already, or its sandbox has ended")
	}
	if step.Number = numbers[0]; step.Number < most {
		return nil
	}
	return s.DropSteps(ctx, step.SandboxID, step.Number-most)
}

// SettleStep implements sandbox.Store.
func (s *Store) SettleStep(ctx context.Context, step sandbox.Step) error {
	_, err := s.quick.exec(ctx, `UPDATE steps SET snapshot = ?, bytes = ? WHERE sandbox_id = ? AND number = ?`, step.Snapshot, step.Bytes, step.SandboxID, step.Number)
	return err
}

// AbandonUnsettledSteps implements sandbox.Store.
func (s *Store) AbandonUnsettledSteps(ctx context.Context) error {
	_, err := s.quick.exec(ctx, `UPDATE steps SET snapshot = '', bytes = 0 WHERE bytes IS NULL AND EXISTS (SELECT 1 FROM sandboxes WHERE id = sandbox_id AND node = ?)`, s.node())
	return err
}

// DropSteps implements sandbox.Store.
func (s *Store) DropSteps(ctx context.Context, sandboxID string, upTo int) error {
	_, err := s.quick.exec(ctx, `DELETE FROM steps WHERE sandbox_id = ? AND number <= ?`, sandboxID, upTo)
	return err
}

// Steps implements sandbox.Store.
func (s *Store) Steps(ctx context.Context, sandboxID string, from, limit int) ([]sandbox.Step, error) {
	return selectAll(ctx, s.readers, scanStep,
		`SELECT `+stepColumns+`, coalesce(bytes, 0) FROM steps WHERE sandbox_id = ? AND number >= ? ORDER BY number LIMIT ?`, sandboxID, from, limit)
}

// Step implements sandbox.Store.
func (s *Store) Step(ctx context.Context, sandboxID string, number int) (sandbox.Step, error) {
	found, err := s.Steps(ctx, sandboxID, number, 1)
	switch {
	case err != nil:
		return sandbox.Step{}, err
	case len(found) == 0 || number < 0:
		return sandbox.Step{}, fault.New(fault.NotFound, "sandbox %s has no step %d", sandboxID, number)
	case found[0].Number != number:
		return sandbox.Step{}, fault.New(fault.NotFound, "step %d is no longer kept; the oldest is %d", number, found[0].Number)
	}
	return found[0], nil
}

// OldestStep implements sandbox.Store.
func (s *Store) OldestStep(ctx context.Context, sandboxID string) (oldest sandbox.Step, addedSince int64, err error) {
	found, err := s.Steps(ctx, sandboxID, 0, 1)
	if err != nil || len(found) == 0 {
		return oldest, 0, err
	}
	sum, err := selectAll(ctx, s.readers, scanOne[int64], `SELECT coalesce(sum(bytes), 0) FROM steps WHERE sandbox_id = ? AND number > ?`, sandboxID, found[0].Number)
	if err != nil {
		return oldest, 0, err
	}
	return found[0], sum[0], nil
}

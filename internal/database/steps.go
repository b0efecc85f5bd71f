package database

import (
	"context"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// StepRecords stores the steps of sandboxes' histories, and which steps a limit has dropped.
type StepRecords struct{ *core }

func stepColumns(s *sandbox.Step) columns {
	return columns{
		"sandbox_id":     &s.SandboxID,
		"number":         &s.Number,
		"kind":           &s.Kind,
		"command":        &s.Command,
		"process_id":     &s.ProcessID,
		"outcome":        &s.Outcome,
		"exit_code":      &s.ExitCode,
		"created_at":     micros{&s.CreatedAt},
		"snapshot":       &s.Snapshot,
		"failure":        &s.Failure,
		"failure_detail": &s.FailureDetail,
		"egress":         asJSON(&s.Egress),
		"disk_stamp":     unsigned{&s.DiskStamp},
	}
}

var stepColumnList = columnList(stepColumns)

// selectSteps takes what follows WHERE.
func (s *StepRecords) selectSteps(ctx context.Context, where string, values params) ([]sandbox.Step, error) {
	resultColumns := func(step *sandbox.Step) columns {
		return stepColumns(step).with(columns{"settled": &step.Settled, "added": &step.Bytes, "replaced": &step.Replaced})
	}
	// The column bytes is null until a step is settled. A step of an older build counts as having replaced as much as it added.
	query := `SELECT ` + stepColumnList + `, bytes IS NOT NULL AS settled, coalesce(bytes, 0) AS added, coalesce(replaced_bytes, bytes, 0) AS replaced
		FROM steps WHERE ` + where
	steps, err := selectAll(ctx, s.readers, resultColumns, query, values)
	for i, step := range steps {
		if step.Snapshot == "" && step.Failure == "" {
			steps[i].Failure = sandbox.StepFailureUnknown
		}
	}
	return steps, err
}

// Steps implements sandbox.Store.
func (s *StepRecords) Steps(ctx context.Context, sandboxID string, from, limit int) ([]sandbox.Step, error) {
	const where = `sandbox_id = @sandbox_id AND number >= @from ORDER BY number LIMIT @limit`
	return s.selectSteps(ctx, where, params{"sandbox_id": sandboxID, "from": from, "limit": limit})
}

// LastStep implements sandbox.Store.
func (s *StepRecords) LastStep(ctx context.Context, sandboxID string) (sandbox.Step, error) {
	return firstOrZero(s.selectSteps(ctx, `sandbox_id = @sandbox_id ORDER BY number DESC LIMIT 1`, params{"sandbox_id": sandboxID}))
}

// AppendStep implements sandbox.Store.
func (s *StepRecords) AppendStep(ctx context.Context, step *sandbox.Step, most int) error {
	const query = `INSERT INTO steps (sandbox_id, number,
			kind, command, process_id, outcome, exit_code, created_at, snapshot, failure, failure_detail, egress, disk_stamp)
		SELECT id, (SELECT coalesce(max(number) + 1, 0) FROM steps WHERE sandbox_id = @sandbox_id),
			@kind, @command, @process_id, @outcome, @exit_code, @created_at, @snapshot, @failure, @failure_detail, @egress, @disk_stamp
		FROM sandboxes WHERE id = @sandbox_id AND state != 'ended' AND node = @node
		ON CONFLICT DO NOTHING RETURNING number`
	numbers, err := selectValues[int](ctx, s.quick, query, stepColumns(step).with(params{"node": s.dialect.nodeName()}))
	if err != nil {
		return err
	}
	if len(numbers) == 0 {
		return errdefs.New(errdefs.Conflict, "the step is there already, or its sandbox has ended")
	}
	step.Number = numbers[0]
	if step.Number < most {
		return nil
	}
	return s.DropSteps(ctx, step.SandboxID, step.Number-most, sandbox.StepsLimit)
}

// SettleStep implements sandbox.Store.
func (s *StepRecords) SettleStep(ctx context.Context, step sandbox.Step) error {
	const query = `UPDATE steps SET snapshot = @snapshot, bytes = @bytes, replaced_bytes = @replaced, failure = @failure, failure_detail = @failure_detail
		WHERE sandbox_id = @sandbox_id AND number = @number`
	return s.quick.exec(ctx, query, stepColumns(&step).with(params{"bytes": step.Bytes, "replaced": step.Replaced}))
}

// AbandonUnsettledSteps implements sandbox.Store.
func (s *StepRecords) AbandonUnsettledSteps(ctx context.Context) error {
	const query = `UPDATE steps SET snapshot = '', bytes = 0, failure = coalesce(nullif(failure, ''), @failure)
		WHERE bytes IS NULL AND EXISTS (SELECT 1 FROM sandboxes WHERE id = sandbox_id AND node = @node)`
	return s.quick.exec(ctx, query, params{"failure": sandbox.StepServerStopped, "node": s.dialect.nodeName()})
}

// maxDropRuns is how many runs of dropped steps are remembered. Two limits that take turns would add runs without end.
const maxDropRuns = 32

// DropSteps implements sandbox.Store.
func (s *StepRecords) DropSteps(ctx context.Context, sandboxID string, upTo int, by sandbox.HistoryLimit) error {
	// If the run that ends just before the oldest step has the same limit, that run grows. Otherwise a new run begins.
	const recordRun = `INSERT INTO dropped_steps (sandbox_id, first_number, last_number, by_limit, first_at, last_at)
		SELECT @sandbox_id,
			coalesce((SELECT first_number FROM dropped_steps WHERE sandbox_id = @sandbox_id AND last_number = oldest - 1 AND by_limit = @by), oldest),
			@up_to, @by, @now, @now
		FROM (SELECT min(number) AS oldest FROM steps WHERE sandbox_id = @sandbox_id) AS kept WHERE oldest <= @up_to
		ON CONFLICT (sandbox_id, first_number) DO UPDATE SET last_number = excluded.last_number, last_at = excluded.last_at`
	const drop = `DELETE FROM steps WHERE sandbox_id = @sandbox_id AND number <= @up_to`
	const forgetOldRuns = `DELETE FROM dropped_steps WHERE sandbox_id = @sandbox_id AND first_number <= (
		SELECT first_number FROM dropped_steps WHERE sandbox_id = @sandbox_id ORDER BY first_number DESC LIMIT 1 OFFSET @max_runs)`

	values := params{"sandbox_id": sandboxID, "up_to": upTo, "by": by, "now": toMicros(time.Now()), "max_runs": maxDropRuns}
	// The lock makes drops take turns with each other, and with the sandbox's end.
	statements := s.dialect.lockSandbox(sandboxID)
	statements = append(statements, newStatement(recordRun, values), newStatement(drop, values), newStatement(forgetOldRuns, values))
	return s.quick.transact(ctx, statements...)
}

func dropColumns(d *sandbox.Drop) columns {
	return columns{
		"first_number": &d.First,
		"last_number":  &d.Last,
		"by_limit":     &d.Limit,
		"first_at":     micros{&d.FirstAt},
		"last_at":      micros{&d.LastAt},
	}
}

// Drops implements sandbox.Store.
func (s *StepRecords) Drops(ctx context.Context, sandboxID string) ([]sandbox.Drop, error) {
	query := `SELECT ` + columnList(dropColumns) + ` FROM dropped_steps WHERE sandbox_id = @sandbox_id ORDER BY first_number`
	return selectAll(ctx, s.readers, dropColumns, query, params{"sandbox_id": sandboxID})
}

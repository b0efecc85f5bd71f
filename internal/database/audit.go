package database

import (
	"context"
	"slices"
	"time"

	"ramet/internal/project/audit"
)

// AuditStore stores the audit log.
type AuditStore struct{ *core }

func auditColumns(e *audit.Entry) columns {
	return columns{
		"at":        micros{&e.At},
		"project":   &e.Project,
		"actor":     &e.Actor,
		"address":   &e.Address,
		"operation": &e.Operation,
		"target":    &e.Target,
		"made":      &e.Made,
		"outcome":   &e.Outcome,
	}
}

var auditColumnNames = columnNames(auditColumns)

// AppendAudit implements audit.Store.
func (s *AuditStore) AppendAudit(ctx context.Context, entries []audit.Entry, durable bool) (written int, err error) {
	to := s.quick
	if durable {
		to = s.durable
	}
	for batch := range slices.Chunk(entries, 50) {
		rows := make([]columns, len(batch))
		for i := range batch {
			rows[i] = auditColumns(&batch[i])
		}
		if err := to.insert(ctx, "audit", auditColumnNames, rows, ""); err != nil {
			return written, err
		}
		written += len(batch)
	}
	return written, nil
}

// Audit implements audit.Store.
func (s *AuditStore) Audit(ctx context.Context, q audit.Query) ([]audit.Entry, error) {
	where := `seq < @before AND @actor IN ('', actor) AND (instr(target, @about) > 0 OR made = @about)`
	if q.Project != "" {
		where += ` AND project = @project`
	}
	resultColumns := func(e *audit.Entry) columns { return auditColumns(e).with(columns{"seq": &e.Number}) }
	query := `SELECT ` + columnList(resultColumns) + ` FROM audit WHERE ` + where + ` ORDER BY seq DESC LIMIT @limit`
	values := params{"project": q.Project, "before": q.Before, "actor": q.Actor, "about": q.About, "limit": q.Limit}
	return selectAll(ctx, s.readers, resultColumns, query, values)
}

// ForgetAudit deletes the entries from before a time.
func (s *AuditStore) ForgetAudit(ctx context.Context, before time.Time) error {
	const query = `DELETE FROM audit WHERE seq IN (SELECT seq FROM audit ORDER BY seq LIMIT 200) AND at < @before`
	return s.quick.drain(ctx, query, params{"before": toMicros(before)})
}

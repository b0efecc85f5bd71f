package database

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"ramet/internal/project/audit"
)

const auditColumns = `at, project, actor, address, operation, target, made, outcome`

// AppendAudit implements audit.Store.
func (s *AuditStore) AppendAudit(ctx context.Context, entries []audit.Entry, durable bool) (written int, err error) {
	to := map[bool]*database{false: s.quick, true: s.durable}[durable]
	for some := range slices.Chunk(entries, 50) {
		var rows [][]any
		for _, e := range some {
			rows = append(rows, []any{toMicros(e.At), e.Project, e.Actor, e.Address, e.Operation, e.Target, e.Made, e.Outcome})
		}
		slots, values := valuesOf(rows)
		if _, err := to.exec(ctx, `INSERT INTO audit (`+auditColumns+`) VALUES `+slots, values...); err != nil {
			return written, err
		}
		written += len(some)
	}
	return written, nil
}

// Audit implements audit.Store.
func (s *AuditStore) Audit(ctx context.Context, q audit.Query) ([]audit.Entry, error) {
	where := map[bool]string{false: `project = ?1`, true: `?1 = ''`}[q.Project == ""]
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (e audit.Entry, err error) {
		err = rows.Scan(&e.Number, micros{&e.At}, &e.Project, &e.Actor, &e.Address, &e.Operation, &e.Target, &e.Made, &e.Outcome)
		return e, err
	}, `SELECT seq, `+auditColumns+` FROM audit WHERE `+where+` AND seq < ?2 AND ?3 IN ('', actor) AND (instr(target, ?4) > 0 OR made = ?4) ORDER BY seq DESC LIMIT ?5`,
		q.Project, q.Before, q.Actor, q.About, q.Limit)
}

// ForgetAudit removes old entries.
func (s *AuditStore) ForgetAudit(ctx context.Context, before time.Time) error {
	return s.quick.drain(ctx, `DELETE FROM audit WHERE seq IN (SELECT seq FROM audit ORDER BY seq LIMIT 200) AND at < ?`, toMicros(before))
}

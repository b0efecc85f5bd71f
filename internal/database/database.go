package database

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// database is a pool of connections.
type database struct {
	*sql.DB
	// timeout is set for PostgreSQL, which may never answer.
	timeout time.Duration
	// statements has SQLite's prepared, since parsing one takes as long as running it, and PostgreSQL's translated.
	statements sync.Map
	// makeRoom may be nil.
	makeRoom func() bool
}

func (d *database) hasMadeRoomAfter(err error) bool {
	return d.makeRoom != nil && errdefs.Is(err, errdefs.NoSpace) && d.makeRoom()
}

func (d *database) isPostgres() bool { return d.timeout != 0 }

func (d *database) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if d.isPostgres() {
		return context.WithTimeout(ctx, d.timeout)
	}
	return ctx, func() {}
}

func (d *database) explain(err error) error {
	if d.isPostgres() {
		return explainPostgres(err)
	}
	return explainSQLite(err)
}

func (d *database) prepared(ctx context.Context, query string) (*sql.Stmt, error) {
	if statement, ok := d.statements.Load(query); ok {
		return statement.(*sql.Stmt), nil
	}
	statement, err := d.PrepareContext(ctx, query)
	if err != nil {
		return nil, err
	}
	d.statements.Store(query, statement)
	return statement, nil
}

// exec returns how many rows were changed.
func (d *database) exec(ctx context.Context, query string, args ...any) (int64, error) {
	ctx, cancel := d.bounded(ctx)
	defer cancel()
	for {
		changed, err := d.execIn(ctx, nil, statement{query, args})
		if !d.hasMadeRoomAfter(err) {
			return changed, err
		}
	}
}

// execIn takes a nil transaction for none.
func (d *database) execIn(ctx context.Context, transaction *sql.Tx, s statement) (_ int64, err error) {
	var result sql.Result
	var prepared *sql.Stmt
	if d.isPostgres() && transaction != nil {
		result, err = transaction.ExecContext(ctx, d.translated(s.query), asText(s.args)...)
	} else if d.isPostgres() {
		result, err = d.ExecContext(ctx, d.translated(s.query), asText(s.args)...)
	} else if prepared, err = d.prepared(ctx, s.query); err == nil {
		if transaction != nil {
			prepared = transaction.StmtContext(ctx, prepared)
		}
		result, err = prepared.ExecContext(ctx, s.args...)
	}
	if err != nil {
		return 0, d.explain(err)
	}
	return result.RowsAffected()
}

type statement struct {
	query string
	args  []any
}

// transact runs all or none.
func (d *database) transact(ctx context.Context, all ...statement) error {
	return d.transactOr(ctx, nil, all...)
}

// transactOr returns unchanged, unless that is nil, if a statement changes no row.
func (d *database) transactOr(ctx context.Context, unchanged error, all ...statement) error {
	for {
		err := d.transactOnce(ctx, unchanged, all)
		if !d.hasMadeRoomAfter(err) {
			return err
		}
	}
}

func (d *database) transactOnce(ctx context.Context, unchanged error, all []statement) (err error) {
	ctx, cancel := d.bounded(ctx)
	defer cancel()
	var transaction *sql.Tx
	if len(all) > 1 {
		for i := 0; err == nil && !d.isPostgres() && i < len(all); i++ { // First, since the transaction takes the one connection.
			_, err = d.prepared(ctx, all[i].query)
		}
		if err != nil {
			return err
		} else if transaction, err = d.BeginTx(ctx, nil); err != nil {
			return d.explain(err)
		}
		defer transaction.Rollback() //nolint:errcheck // It fails after a commit.
	}
	for _, each := range all {
		if changed, err := d.execIn(ctx, transaction, each); err != nil {
			return err
		} else if changed == 0 && unchanged != nil {
			return unchanged
		}
	}
	if transaction == nil {
		return nil
	}
	return d.explain(transaction.Commit())
}

// drain repeats a delete of a few rows until it finds none, so that a create never waits long for its own write.
func (d *database) drain(ctx context.Context, query string, args ...any) error {
	for {
		if deleted, err := d.exec(ctx, query, args...); err != nil || deleted == 0 {
			return err
		}
	}
}

func (d *database) query(ctx context.Context, query string, args []any) (*sql.Rows, error) {
	if d.isPostgres() {
		return d.QueryContext(ctx, d.translated(query), asText(args)...)
	}
	statement, err := d.prepared(ctx, query)
	if err != nil {
		return nil, err
	}
	return statement.QueryContext(ctx, args...)
}

func selectAll[Row any](ctx context.Context, d *database, scan func(*sql.Rows) (Row, error), query string, args ...any) ([]Row, error) {
	ctx, cancel := d.bounded(ctx)
	defer cancel()
	rows, err := d.query(ctx, query, args)
	if err != nil {
		return nil, d.explain(err)
	}
	defer rows.Close()
	var all []Row
	for rows.Next() {
		row, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, d.explain(rows.Err())
}

// selectOne returns the zero value if there is no row.
func selectOne[Value any](ctx context.Context, d *database, query string, args ...any) (none Value, _ error) {
	found, err := selectAll(ctx, d, scanOne[Value], query, args...)
	return append(found, none)[0], err
}

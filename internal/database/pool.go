package database

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// pool runs statements on a set of connections.
type pool struct {
	db     *sql.DB
	driver sqlDriver
	// timeout bounds each call, unless it is zero.
	timeout time.Duration
	// compiled maps queries to their *compiledQuery.
	compiled sync.Map
	// makeRoom may be nil. See DB.OnFullDisk.
	makeRoom func() bool
}

func (p *pool) close() error { return p.db.Close() }

// withTimeout returns a pool on the same connections.
func (p *pool) withTimeout(timeout time.Duration) *pool {
	return &pool{db: p.db, driver: p.driver, timeout: timeout}
}

func (p *pool) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if p.timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, p.timeout)
}

// exec runs one statement.
func (p *pool) exec(ctx context.Context, query string, values params) error {
	_, err := p.change(ctx, query, values)
	return err
}

// change runs one statement, and reports whether that has changed a row.
func (p *pool) change(ctx context.Context, query string, values params) (bool, error) {
	bound, err := p.bind(newStatement(query, values))
	if err != nil {
		return false, err
	}
	return p.write(ctx, bound)
}

// insert adds rows in one statement. The SQL in ending follows the values.
func (p *pool) insert(ctx context.Context, table string, names []string, rows []columns, ending string) error {
	bound, err := p.bindInsert(table, names, rows, ending)
	if err != nil {
		return err
	}
	_, err = p.write(ctx, bound)
	return err
}

// transact runs all of the statements, or none.
func (p *pool) transact(ctx context.Context, statements ...statement) error {
	if len(statements) == 0 {
		return nil
	}
	all := make([]boundStatement, len(statements))
	for i, s := range statements {
		bound, err := p.bind(s)
		if err != nil {
			return err
		}
		all[i] = bound
	}
	_, err := p.write(ctx, all...)
	return err
}

// drain repeats a delete of a few rows until it finds none, so that a create never waits long for its own write.
func (p *pool) drain(ctx context.Context, query string, values params) error {
	for {
		deleted, err := p.change(ctx, query, values)
		if err != nil || !deleted {
			return err
		}
	}
}

// write reports whether the last of the statements has changed a row.
func (p *pool) write(ctx context.Context, all ...boundStatement) (bool, error) {
	for {
		changed, err := p.writeOnce(ctx, all)
		foundDiskFull := p.makeRoom != nil && errdefs.Is(err, errdefs.NoSpace)
		if !foundDiskFull || !p.makeRoom() {
			return changed, err
		}
	}
}

func (p *pool) writeOnce(ctx context.Context, all []boundStatement) (changed bool, err error) {
	ctx, cancel := p.bounded(ctx)
	defer cancel()
	if len(all) == 1 {
		return p.run(ctx, nil, all[0])
	}

	// The transaction may take the pool's only connection, so the statements are prepared first.
	for _, s := range all {
		if err := p.driver.prepare(ctx, s.text); err != nil {
			return false, p.driver.explain(err)
		}
	}
	tx, err := p.db.BeginTx(ctx, nil)
	if err != nil {
		return false, p.driver.explain(err)
	}
	defer tx.Rollback() //nolint:errcheck // It fails after a commit.
	for _, s := range all {
		changed, err = p.run(ctx, tx, s)
		if err != nil {
			return false, err
		}
	}
	return changed, p.driver.explain(tx.Commit())
}

func (p *pool) run(ctx context.Context, tx *sql.Tx, s boundStatement) (changed bool, err error) {
	result, err := p.driver.exec(ctx, tx, s)
	if err != nil {
		return false, p.driver.explain(err)
	}
	count, err := result.RowsAffected()
	if err != nil {
		return false, err
	}
	if count == 0 {
		return false, s.ifUnchanged
	}
	return true, nil
}

// selectAll returns the rows of a query. columnsOf must have a place for each column of the result.
func selectAll[Row any](ctx context.Context, p *pool, columnsOf func(*Row) columns, query string, values params) ([]Row, error) {
	return scanAll(ctx, p, query, values, func(row *Row, names []string) ([]any, error) {
		places := columnsOf(row)
		targets := make([]any, len(names))
		for i, name := range names {
			targets[i] = places[name]
			if targets[i] == nil {
				return nil, fmt.Errorf("a %T has no place for the column %s", *row, name)
			}
		}
		return targets, nil
	})
}

// selectFirst returns the first row of a query, or the zero value if there is none.
func selectFirst[Row any](ctx context.Context, p *pool, columnsOf func(*Row) columns, query string, values params) (Row, error) {
	return firstOrZero(selectAll(ctx, p, columnsOf, query, values))
}

// selectValues returns the results of a query that has one column.
func selectValues[Value any](ctx context.Context, p *pool, query string, values params) ([]Value, error) {
	return scanAll(ctx, p, query, values, func(value *Value, _ []string) ([]any, error) { return []any{value}, nil })
}

// selectValue returns the first result of a query that has one column, or the zero value if there is none.
func selectValue[Value any](ctx context.Context, p *pool, query string, values params) (Value, error) {
	return firstOrZero(selectValues[Value](ctx, p, query, values))
}

// selectMap returns the results of a query that has the columns key and value. placeOf says how a value is read.
func selectMap[Value any](ctx context.Context, p *pool, placeOf func(*Value) any, query string) (map[string]Value, error) {
	type entry struct {
		key   string
		value Value
	}
	entryColumns := func(e *entry) columns { return columns{"key": &e.key, "value": placeOf(&e.value)} }
	entries, err := selectAll(ctx, p, entryColumns, query, nil)
	if err != nil {
		return nil, err
	}
	all := make(map[string]Value, len(entries))
	for _, e := range entries {
		all[e.key] = e.value
	}
	return all, nil
}

func firstOrZero[Row any](rows []Row, err error) (Row, error) {
	if len(rows) == 0 {
		var zero Row
		return zero, err
	}
	return rows[0], err
}

// scanAll reads each row into the same variable and copies it from there, so that the columns are matched with fields only once.
func scanAll[Row any](ctx context.Context, p *pool, query string, values params, targetsOf func(*Row, []string) ([]any, error)) ([]Row, error) {
	bound, err := p.bind(newStatement(query, values))
	if err != nil {
		return nil, err
	}
	ctx, cancel := p.bounded(ctx)
	defer cancel()
	rows, err := p.driver.query(ctx, bound)
	if err != nil {
		return nil, p.driver.explain(err)
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, p.driver.explain(err)
	}
	var row, zero Row
	targets, err := targetsOf(&row, names)
	if err != nil {
		return nil, err
	}

	var all []Row
	for rows.Next() {
		row = zero
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, p.driver.explain(rows.Err())
}

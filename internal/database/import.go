package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// Item is something that a record names, and that lies in files.
type Item struct{ Kind, Project, Name string }

// Stock returns each snapshot, image and artifact.
func (s *DB) Stock(ctx context.Context) (all []Item, err error) {
	projects, err := selectAll(ctx, s.readers, scanOne[string], `SELECT project FROM sandboxes UNION SELECT project FROM snapshots`)
	for i := 0; err == nil && i < len(projects); i++ {
		var names []string
		names, err = s.Sandboxes.SnapshotsInUse(ctx, projects[i])
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "" }) {
			all = append(all, Item{"snapshot", projects[i], name})
		}
	}
	if err != nil {
		return nil, err
	}
	others, err := selectAll(ctx, s.readers, func(rows *sql.Rows) (item Item, err error) {
		err = rows.Scan(&item.Kind, &item.Project, &item.Name)
		return item, err
	}, `SELECT 'image', project, record ->> 'image' FROM templates UNION SELECT 'image', project, record ->> 'image' FROM images UNION SELECT 'artifact', project, id FROM artifacts`)
	return append(all, others...), err
}

// importedTables come after those that they refer to. Quotas are last, since what runs may be beyond them.
var importedTables = strings.Fields(`keys revocations sandboxes snapshots groups steps dropped_steps ceilings secrets traffic images templates builds build_logs
	volumes artifacts events webhooks deliveries usage usage_marks audit quotas`)

var errNotNew = errors.New("the fleet has had a node already; a machine's data can only begin one")

// CheckImport reports whether a data directory has been imported, and refuses a fleet that is not new.
func (s *DB) CheckImport(ctx context.Context, diskID string) (done bool, err error) {
	disks, err := selectAll(ctx, s.readers, scanOne[string], `SELECT disk_id FROM nodes`)
	if done = slices.Contains(disks, diskID); err == nil && !done && len(disks) > 0 {
		err = errNotNew
	}
	return done, err
}

// Import copies all of a machine's records, or none, and makes that the node which owns them.
func (s *DB) Import(ctx context.Context, from *DB, node, diskID string) error {
	conn, err := s.shared.slow.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // It only goes back to the pool.
	return conn.Raw(func(raw any) error {
		return pgx.BeginFunc(ctx, raw.(*stdlib.Conn).Conn(), func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0; LOCK nodes`); err != nil {
				return err
			}
			// It has no keeper until it starts, so its lease must not run out before.
			joined, err := tx.Exec(ctx, `INSERT INTO nodes (name, disk_id, incarnation, address, joined_at, renewed_at, lease_us, load, profile)
				SELECT $1, $2, 0, '', now_us(), now_us(), 3e14, '{"stopped":true}', '' WHERE NOT EXISTS (SELECT FROM nodes)`, node, diskID)
			if err == nil && joined.RowsAffected() == 0 {
				err = errNotNew
			}
			for i := 0; err == nil && i < len(importedTables); i++ {
				err = copyTable(ctx, from, tx, importedTables[i], node)
			}
			if err == nil {
				_, err = tx.Exec(ctx, `WITH told AS (DELETE FROM new_events) INSERT INTO anchors SELECT DISTINCT project, 'volumes', $1 FROM volumes
					UNION SELECT project, 'link:' || (network::json ->> 'link'), $1 FROM sandboxes WHERE state = 'running' AND network::json ->> 'link' != ''`, node)
			}
			return err
		})
	})
}

func copyTable(ctx context.Context, from *DB, to pgx.Tx, table, node string) error {
	rows, err := from.readers.QueryContext(ctx, `SELECT * FROM `+table)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, _ := rows.Columns() // They are open.
	_, err = to.CopyFrom(ctx, pgx.Identifier{table}, columns, pgx.CopyFromFunc(func() ([]any, error) {
		if !rows.Next() {
			return nil, rows.Err()
		}
		values, targets := make([]any, len(columns)), make([]any, len(columns))
		for i := range values {
			targets[i] = &values[i]
		}
		err := rows.Scan(targets...)
		for i, column := range columns {
			switch column {
			case "admin", "persistent", "has_memory", "ending":
				values[i] = values[i] != int64(0)
			case "node":
				values[i] = node
			}
		}
		return asText(values), err
	}))
	if err == nil && slices.Contains(columns, "seq") && table != "events" {
		_, err = to.Exec(ctx, `SELECT setval(pg_get_serial_sequence('`+table+`', 'seq'), max(seq)) FROM `+table)
	}
	if err != nil {
		return fmt.Errorf("copy the table %s: %w", table, err)
	}
	return nil
}

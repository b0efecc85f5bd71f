package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// Item is a snapshot, an image or an artifact: something that a record names, and that lies in files.
type Item struct{ Kind, Project, Name string }

// Inventory returns every item that a single server's records name.
func (db *DB) Inventory(ctx context.Context) ([]Item, error) {
	projects, err := selectValues[string](ctx, db.readers, `SELECT project FROM sandboxes UNION SELECT project FROM snapshots`, nil)
	if err != nil {
		return nil, err
	}
	var snapshots []Item
	for _, project := range projects {
		names, err := db.Sandboxes.SnapshotsInUse(ctx, project)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if name != "" {
				snapshots = append(snapshots, Item{Kind: "snapshot", Project: project, Name: name})
			}
		}
	}

	itemColumns := func(i *Item) columns { return columns{"kind": &i.Kind, "project": &i.Project, "name": &i.Name} }
	const query = `SELECT 'image' AS kind, project, record ->> 'image' AS name FROM templates
		UNION SELECT 'image', project, record ->> 'image' FROM images
		UNION SELECT 'artifact', project, id FROM artifacts`
	others, err := selectAll(ctx, db.readers, itemColumns, query, nil)
	return append(snapshots, others...), err
}

// importedTables has each table after the tables that it refers to. The quotas are last, since the running sandboxes may exceed them.
var importedTables = []string{
	"keys", "revocations", "sandboxes", "snapshots", "groups", "steps", "dropped_steps", "ceilings", "secrets", "traffic",
	"images", "templates", "builds", "build_logs", "volumes", "artifacts", "events", "webhooks", "deliveries",
	"usage", "usage_marks", "audit", "quotas",
}

var errNotNew = errors.New("the fleet has had a node already; a machine's data can only begin one")

// CheckImport reports whether a data directory has been imported into this fleet. It refuses a fleet that has any other node.
func (db *DB) CheckImport(ctx context.Context, diskID string) (done bool, err error) {
	disks, err := selectValues[string](ctx, db.readers, `SELECT disk_id FROM nodes`, nil)
	if err != nil {
		return false, err
	}
	if slices.Contains(disks, diskID) {
		return true, nil
	}
	if len(disks) > 0 {
		return false, errNotNew
	}
	return false, nil
}

// Import copies all of a single server's records into this fleet, or none. That server becomes the node which owns them.
func (db *DB) Import(ctx context.Context, from *DB, node, diskID string) error {
	conn, err := db.bulk.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // The connection only goes back to its pool.
	// COPY is not part of database/sql, so this works on pgx's own connection.
	return conn.Raw(func(raw any) error {
		return pgx.BeginFunc(ctx, raw.(*stdlib.Conn).Conn(), func(tx pgx.Tx) error {
			return importAll(ctx, from.readers.db, tx, node, diskID)
		})
	})
}

func importAll(ctx context.Context, from *sql.DB, to pgx.Tx, node, diskID string) error {
	if _, err := to.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = 0; LOCK nodes`); err != nil {
		return err
	}
	// The node has no fencing watchdog until it starts, so its lease must not run out before then.
	const addNode = `INSERT INTO nodes (name, disk_id, incarnation, address, joined_at, renewed_at, lease_us, load, profile)
		SELECT $1, $2, 0, '', now_us(), now_us(), 3e14, '{"stopped":true}', '' WHERE NOT EXISTS (SELECT FROM nodes)`
	added, err := to.Exec(ctx, addNode, node, diskID)
	if err != nil {
		return err
	}
	if added.RowsAffected() == 0 {
		return errNotNew
	}
	for _, table := range importedTables {
		if err := copyTable(ctx, from, to, table, node); err != nil {
			return fmt.Errorf("copy the table %s: %w", table, err)
		}
	}
	// The triggers have recorded every sandbox and snapshot as new, though their real events have been copied.
	if _, err := to.Exec(ctx, `DELETE FROM new_events`); err != nil {
		return err
	}
	const addPins = `INSERT INTO anchors SELECT DISTINCT project, 'volumes', $1 FROM volumes
		UNION SELECT project, 'link:' || (network::json ->> 'link'), $1 FROM sandboxes WHERE state = 'running' AND network::json ->> 'link' != ''`
	_, err = to.Exec(ctx, addPins, node)
	return err
}

func copyTable(ctx context.Context, from *sql.DB, to pgx.Tx, table, node string) error {
	booleans, err := booleanColumns(ctx, to, table)
	if err != nil {
		return err
	}
	rows, err := from.QueryContext(ctx, `SELECT * FROM `+table)
	if err != nil {
		return err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return err
	}

	nextRow := func() ([]any, error) {
		if !rows.Next() {
			return nil, rows.Err()
		}
		values, err := scanUntyped(rows, len(names))
		if err != nil {
			return nil, err
		}
		for i, name := range names {
			switch {
			case name == "node":
				values[i] = node
			case slices.Contains(booleans, name):
				values[i] = values[i] != int64(0)
			}
		}
		cleanText(values)
		return values, nil
	}
	if _, err := to.CopyFrom(ctx, pgx.Identifier{table}, names, pgx.CopyFromFunc(nextRow)); err != nil {
		return err
	}
	// The numbers of events come from number_events, and not from a sequence.
	if !slices.Contains(names, "seq") || table == "events" {
		return nil
	}
	_, err = to.Exec(ctx, `SELECT setval(pg_get_serial_sequence('`+table+`', 'seq'), max(seq)) FROM `+table)
	return err
}

// booleanColumns returns the columns that are booleans in PostgreSQL. SQLite has integers there.
func booleanColumns(ctx context.Context, tx pgx.Tx, table string) ([]string, error) {
	rows, err := tx.Query(ctx, `SELECT attname::text FROM pg_attribute WHERE attrelid = $1::text::regclass AND atttypid = 'boolean'::regtype`, table)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

func scanUntyped(rows *sql.Rows, count int) ([]any, error) {
	values := make([]any, count)
	targets := make([]any, count)
	for i := range values {
		targets[i] = &values[i]
	}
	return values, rows.Scan(targets...)
}

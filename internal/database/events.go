package database

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"ramet/internal/project/events"
)

func (s *core) announce() {
	if waiting := s.news.Swap(nil); waiting != nil {
		close(*waiting)
	}
}

// News implements events.Store.
func (s *EventStore) News() <-chan struct{} {
	for {
		if waiting := s.news.Load(); waiting != nil {
			return *waiting
		}
		s.news.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

const eventColumns = `seq, at, project, type, sandbox_id, snapshot_id, name, labels, reason, detail`

func scanEvent(rows *sql.Rows, more ...any) (e events.Event, err error) {
	var labels []byte
	err = rows.Scan(append([]any{&e.Number, micros{&e.At}, &e.Project, &e.Type, &e.SandboxID, &e.SnapshotID, &e.Name, &labels, &e.Reason, &e.Detail}, more...)...)
	err = errors.Join(err, decode(labels, &e.Labels))
	return e, err
}

// Events implements events.Store.
func (s *EventStore) Events(ctx context.Context, q events.Query) ([]events.Event, error) {
	where := `project = ?1 AND ?2 = ''`
	if q.SandboxID != "" {
		where = s.pick(`+`, ``) + `project = ?1 AND sandbox_id = ?2`
	}
	if err := s.numberEvents(ctx); err != nil {
		return nil, err
	}
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (events.Event, error) { return scanEvent(rows) },
		`SELECT `+eventColumns+` FROM events WHERE `+where+` AND seq > ?3 AND (?4 = '' OR instr(?4, '"' || type || '"') > 0) ORDER BY seq LIMIT ?5`,
		q.Project, q.SandboxID, q.After, encodeList(q.Types), q.Limit)
}

// numberEvents comes before a read. PostgreSQL commits in any order, so numbers that were drawn at once would leave gaps for a follower to step over.
func (s *core) numberEvents(ctx context.Context) (err error) {
	for more := s.shared != nil; more; {
		more, err = selectOne[bool](ctx, s.quick, `SELECT number_events()`)
	}
	return err
}

// LastEvent implements events.Store.
func (s *EventStore) LastEvent(ctx context.Context) (int64, error) {
	if err := s.numberEvents(ctx); err != nil {
		return 0, err
	}
	return selectOne[int64](ctx, s.readers, `SELECT coalesce(max(seq), 0) FROM events`)
}

// ForgetEvents keeps those that are still to be delivered, and the last, whose number must not be used again.
func (s *EventStore) ForgetEvents(ctx context.Context, before time.Time) error {
	for after := int64(0); ; {
		old, err := selectAll(ctx, s.readers, scanOne[int64], `SELECT seq FROM (SELECT seq, at FROM events WHERE seq > ? ORDER BY seq LIMIT 200) AS oldest WHERE at < ?`, after, toMicros(before))
		if err != nil || len(old) == 0 {
			return err
		}
		after = old[len(old)-1]
		_, err = s.quick.exec(ctx, `DELETE FROM events WHERE seq BETWEEN ? AND ? AND at < ? AND seq < (SELECT max(seq) FROM events)
			AND (at < ? OR NOT EXISTS (SELECT 1 FROM deliveries WHERE event = seq AND due_at >= 0))`,
			old[0], after, toMicros(before), toMicros(before.Add(-events.MostOverdue)))
		if err != nil {
			return err
		}
	}
}

// InsertWebhook implements events.Store.
func (s *EventStore) InsertWebhook(ctx context.Context, w events.Webhook) error {
	if err := s.numberEvents(ctx); err != nil { // It is not told what came before it.
		return err
	}
	_, err := s.durable.exec(ctx, `INSERT INTO webhooks (id, project, url, types, sealed, created_at, key_id) VALUES (?, ?, ?, ?, ?, ?, ?)`,
		w.ID, w.Project, w.URL, encode(append([]string{}, w.Types...)), w.Sealed, toMicros(w.CreatedAt), w.KeyID)
	return err
}

// SetWebhookKey implements events.Store.
func (s *EventStore) SetWebhookKey(ctx context.Context, id, keyID string) error {
	_, err := s.durable.exec(ctx, `UPDATE webhooks SET key_id = ? WHERE id = ?`, keyID, id)
	return err
}

// DeleteWebhook implements events.Store.
func (s *EventStore) DeleteWebhook(ctx context.Context, id string) error {
	_, err := s.durable.exec(ctx, `DELETE FROM webhooks WHERE id = ?`, id)
	return err
}

// Webhooks implements events.Store.
func (s *EventStore) Webhooks(ctx context.Context, project string) ([]events.Webhook, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (w events.Webhook, err error) {
		var types []byte
		err = rows.Scan(&w.ID, &w.Project, &w.URL, &types, &w.Sealed, micros{&w.CreatedAt}, &w.KeyID, &w.Pending, &w.GivenUp, &w.LastError)
		err = errors.Join(err, decode(types, &w.Types))
		return w, err
	}, `SELECT id, project, url, types, sealed, created_at, key_id,
		(SELECT count(*) FROM deliveries WHERE webhook = id AND due_at >= 0), (SELECT count(*) FROM deliveries WHERE webhook = id AND due_at < 0),
		coalesce((SELECT last_error FROM deliveries WHERE webhook = id AND last_error != '' ORDER BY due_at DESC LIMIT 1), '')
		FROM webhooks WHERE ?1 IN ('', project) ORDER BY created_at`, project)
}

// Deliveries implements events.Store.
func (s *EventStore) Deliveries(ctx context.Context, webhook string, limit int) ([]events.Delivery, error) {
	if err := s.numberEvents(ctx); err != nil {
		return nil, err
	}
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (d events.Delivery, err error) {
		d.Event, err = scanEvent(rows, &d.Attempts, micros{&d.DueAt})
		return d, err
	}, `SELECT `+eventColumns+`, attempts, due_at FROM deliveries JOIN events ON seq = event WHERE webhook = ? AND due_at >= 0 ORDER BY due_at, event LIMIT ?`, webhook, limit)
}

// SettleDeliveries implements events.Store.
func (s *EventStore) SettleDeliveries(ctx context.Context, webhook string, tried []events.Delivery) error {
	var all []statement
	for _, d := range tried {
		due := toMicros(d.DueAt)
		if d.Failure == "" {
			all = append(all, statement{`DELETE FROM deliveries WHERE webhook = ? AND event = ?`, []any{webhook, d.Number}})
			continue
		} else if due == 0 {
			due = -1
		}
		all = append(all, statement{`UPDATE deliveries SET attempts = ?, due_at = ?, last_error = ? WHERE webhook = ? AND event = ?`, []any{d.Attempts, due, d.Failure, webhook, d.Number}})
	}
	return s.quick.transact(ctx, all...)
}

// RenewDeliveries implements events.Store.
func (s *EventStore) RenewDeliveries(ctx context.Context, webhook string) error {
	defer s.announce()
	_, err := s.durable.exec(ctx, `UPDATE deliveries SET attempts = 0, due_at = 0 WHERE webhook = ? AND due_at != 0`, webhook)
	return err
}

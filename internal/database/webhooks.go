package database

import (
	"context"

	"ramet/internal/project/events"
)

func webhookColumns(w *events.Webhook) columns {
	return columns{
		"id":         &w.ID,
		"project":    &w.Project,
		"url":        &w.URL,
		"types":      asJSON(&w.Types),
		"sealed":     &w.Sealed,
		"created_at": micros{&w.CreatedAt},
		"key_id":     &w.KeyID,
	}
}

// InsertWebhook implements events.Store.
func (s *EventStore) InsertWebhook(ctx context.Context, w events.Webhook) error {
	// A webhook must not get the events from before it.
	if err := s.dialect.numberEvents(ctx); err != nil {
		return err
	}
	if w.Types == nil {
		w.Types = []string{} // The schema takes an empty list, and not null, to mean all types.
	}
	return s.durable.exec(ctx, insertInto("webhooks", webhookColumns), webhookColumns(&w))
}

// SetWebhookKey implements events.Store.
func (s *EventStore) SetWebhookKey(ctx context.Context, id, keyID string) error {
	return s.durable.exec(ctx, `UPDATE webhooks SET key_id = @key_id WHERE id = @id`, params{"id": id, "key_id": keyID})
}

// DeleteWebhook implements events.Store.
func (s *EventStore) DeleteWebhook(ctx context.Context, id string) error {
	return s.durable.exec(ctx, `DELETE FROM webhooks WHERE id = @id`, params{"id": id})
}

// Webhooks implements events.Store.
func (s *EventStore) Webhooks(ctx context.Context, project string) ([]events.Webhook, error) {
	resultColumns := func(w *events.Webhook) columns {
		return webhookColumns(w).with(columns{"pending": &w.Pending, "given_up": &w.GivenUp, "last_error": &w.LastError})
	}
	query := `SELECT ` + columnList(webhookColumns) + `,
			(SELECT count(*) FROM deliveries WHERE webhook = id AND due_at >= 0) AS pending,
			(SELECT count(*) FROM deliveries WHERE webhook = id AND due_at < 0) AS given_up,
			coalesce((SELECT last_error FROM deliveries WHERE webhook = id AND last_error != '' ORDER BY due_at DESC LIMIT 1), '') AS last_error
		FROM webhooks WHERE @project IN ('', project) ORDER BY created_at`
	return selectAll(ctx, s.readers, resultColumns, query, params{"project": project})
}

// Deliveries implements events.Store.
func (s *EventStore) Deliveries(ctx context.Context, webhook string, limit int) ([]events.Delivery, error) {
	if err := s.dialect.numberEvents(ctx); err != nil {
		return nil, err
	}
	resultColumns := func(d *events.Delivery) columns {
		return eventColumns(&d.Event).with(columns{"attempts": &d.Attempts, "due_at": micros{&d.DueAt}})
	}
	query := `SELECT ` + eventColumnList + `, attempts, due_at FROM deliveries JOIN events ON seq = event
		WHERE webhook = @webhook AND due_at >= 0 ORDER BY due_at, event LIMIT @limit`
	return selectAll(ctx, s.readers, resultColumns, query, params{"webhook": webhook, "limit": limit})
}

// SettleDeliveries implements events.Store.
func (s *EventStore) SettleDeliveries(ctx context.Context, webhook string, tried []events.Delivery) error {
	var statements []statement
	for _, delivery := range tried {
		statements = append(statements, settleDelivery(webhook, delivery))
	}
	return s.quick.transact(ctx, statements...)
}

// givenUp is the due_at of a delivery that will not be tried again.
const givenUp = -1

func settleDelivery(webhook string, d events.Delivery) statement {
	const where = ` WHERE webhook = @webhook AND event = @event`
	values := params{"webhook": webhook, "event": d.Number, "attempts": d.Attempts, "due_at": toMicros(d.DueAt), "failure": d.Failure}
	if d.Failure == "" {
		return newStatement(`DELETE FROM deliveries`+where, values)
	}
	if d.DueAt.IsZero() {
		values["due_at"] = givenUp
	}
	return newStatement(`UPDATE deliveries SET attempts = @attempts, due_at = @due_at, last_error = @failure`+where, values)
}

// RenewDeliveries implements events.Store.
func (s *EventStore) RenewDeliveries(ctx context.Context, webhook string) error {
	defer s.newEvents.raise()
	return s.durable.exec(ctx, `UPDATE deliveries SET attempts = 0, due_at = 0 WHERE webhook = @webhook AND due_at != 0`, params{"webhook": webhook})
}

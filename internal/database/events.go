package database

import (
	"context"
	"time"

	"ramet/internal/project/events"
)

// EventStore reads the events that triggers record, and stores webhooks with their deliveries.
type EventStore struct{ *core }

func eventColumns(e *events.Event) columns {
	return columns{
		"seq":         &e.Number,
		"at":          micros{&e.At},
		"project":     &e.Project,
		"type":        &e.Type,
		"sandbox_id":  &e.SandboxID,
		"snapshot_id": &e.SnapshotID,
		"name":        &e.Name,
		"labels":      asJSONOrEmpty(&e.Labels),
		"reason":      &e.Reason,
		"detail":      &e.Detail,
	}
}

var eventColumnList = columnList(eventColumns)

// News implements events.Store.
func (s *EventStore) News() <-chan struct{} { return s.newEvents.next() }

// followOtherNodes polls for the events that other nodes record, while anybody here waits for one.
func (s *EventStore) followOtherNodes(ctx context.Context) {
	var known int64
	ticks := time.Tick(100 * time.Millisecond)
	for {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		if !s.newEvents.isAwaited() {
			continue
		}
		last, err := s.LastEvent(ctx)
		if err == nil && last != known {
			known = last
			s.newEvents.raise()
		}
	}
}

// Events implements events.Store.
func (s *EventStore) Events(ctx context.Context, q events.Query) ([]events.Event, error) {
	if err := s.dialect.numberEvents(ctx); err != nil {
		return nil, err
	}
	where := `project = @project`
	if q.SandboxID != "" {
		where = s.dialect.fragments().withoutIndex + `project = @project AND sandbox_id = @sandbox_id`
	}
	if len(q.Types) > 0 {
		where += ` AND instr(@types, '"' || type || '"') > 0`
	}
	query := `SELECT ` + eventColumnList + ` FROM events WHERE ` + where + ` AND seq > @after ORDER BY seq LIMIT @limit`
	values := params{"project": q.Project, "sandbox_id": q.SandboxID, "types": asJSON(&q.Types), "after": q.After, "limit": q.Limit}
	return selectAll(ctx, s.readers, eventColumns, query, values)
}

// LastEvent implements events.Store.
func (s *EventStore) LastEvent(ctx context.Context) (int64, error) {
	if err := s.dialect.numberEvents(ctx); err != nil {
		return 0, err
	}
	return selectValue[int64](ctx, s.readers, `SELECT coalesce(max(seq), 0) FROM events`, nil)
}

// ForgetEvents deletes the events from before a time. It keeps those that are still to be delivered,
// and the last event, whose number must not be used again.
func (s *EventStore) ForgetEvents(ctx context.Context, before time.Time) error {
	const findBatch = `SELECT seq FROM (SELECT seq, at FROM events WHERE seq > @after ORDER BY seq LIMIT 200) AS oldest WHERE at < @before`
	const deleteBatch = `DELETE FROM events WHERE seq BETWEEN @first AND @last AND at < @before AND seq < (SELECT max(seq) FROM events)
		AND (at < @overdue OR NOT EXISTS (SELECT 1 FROM deliveries WHERE event = seq AND due_at >= 0))`
	times := params{"before": toMicros(before), "overdue": toMicros(before.Add(-events.MostOverdue))}
	var last int64
	for {
		old, err := selectValues[int64](ctx, s.readers, findBatch, params{"after": last}.with(times))
		if err != nil || len(old) == 0 {
			return err
		}
		last = old[len(old)-1]
		if err := s.quick.exec(ctx, deleteBatch, params{"first": old[0], "last": last}.with(times)); err != nil {
			return err
		}
	}
}

package usage

import (
	"cmp"
	"context"
	"time"

	"ramet/internal/sys/errdefs"
)

// Grouping is what a report has one row for.
type Grouping string

// The groupings.
const (
	BySubject Grouping = "sandbox"
	ByLabel   Grouping = "label"
	ByDay     Grouping = "day"
	ByProject Grouping = "project"
)

// Query asks for a report. A zero field selects all.
type Query struct {
	Project, Subject string
	Labels           map[string]string
	// From and To are days, and are both included.
	From, To string
	By       Grouping
	// Label is the label to group by.
	Label string
	// First is the lowest key to return.
	First string
	Limit int
}

// Row is one group of a report.
type Row struct {
	Key, Name string
	Amounts
}

// Report counts up to now, and returns a page of the usage.
func (m *Meter) Report(ctx context.Context, from Sources, query Query) ([]Row, error) {
	query.To = cmp.Or(query.To, "9999-12-31")
	if err := query.check(); err != nil {
		return nil, err
	}
	if err := m.Refresh(ctx, from); err != nil {
		return nil, err
	}
	return m.store.Usage(ctx, query)
}

func (q Query) check() error {
	if err := checkDay("from", q.From); err != nil {
		return err
	}
	if err := checkDay("to", q.To); err != nil {
		return err
	}
	if q.From > q.To {
		return errdefs.Field("from", "is after to")
	}
	if (q.By == ByLabel) != (q.Label != "") {
		return errdefs.Field("by", "must name the label, as in label:team")
	}
	return nil
}

func checkDay(field, day string) error {
	if day == "" {
		return nil
	}
	if _, err := time.Parse(time.DateOnly, day); err != nil {
		return errdefs.Field(field, "%.40q is not a day such as 2026-01-31", day)
	}
	return nil
}
